package python

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"go.uber.org/zap"
)

// FindInterpreter returns the Python that the flag names: an executable, a command or an
// environment's folder. For an empty flag it returns that of the active virtual or conda
// environment, else of nerite-env beside this program, else python3, else "".
func FindInterpreter(flag string) (string, error) {
	if flag != "" {
		found := interpreterIn(flag)
		if found == "" {
			found = lookPath(flag)
		}
		if found == "" {
			return "", fmt.Errorf("%q is neither a Python executable nor a folder with bin/python", flag)
		}
		return found, nil
	}
	folders := []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")}
	if program, err := os.Executable(); err == nil {
		folders = append(folders, filepath.Join(filepath.Dir(program), "nerite-env"))
	}
	for _, folder := range folders {
		if found := interpreterIn(folder); found != "" {
			return found, nil
		}
	}
	return lookPath("python3"), nil
}

func interpreterIn(folder string) string {
	for _, name := range []string{"python", "python3"} {
		if found := lookPath(filepath.Join(folder, "bin", name)); folder != "" && found != "" {
			return found
		}
	}
	return ""
}

// lookPath leaves links alone, because a virtual environment is known by the path of its link.
func lookPath(name string) string {
	found, err := exec.LookPath(name)
	if err == nil {
		found, err = filepath.Abs(found)
	}
	if err != nil {
		return ""
	}
	return found
}

// An environment is how a model's interpreter is started.
type environment struct {
	interpreter string
	// root is the folder of an environment that the model named, and archive where that came from.
	root    string
	archive *archive
}

// environment returns the environment in a folder or an archive. An empty path means the server's.
func (b *pythonBackend) environment(ctx context.Context, path string, log *zap.Logger) (*environment, error) {
	if path == "" {
		if b.options.Interpreter == "" {
			return nil, errNoInterpreter
		}
		return &environment{interpreter: b.options.Interpreter}, nil
	}
	root, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(root)
	if err != nil {
		return nil, err
	}
	env := &environment{root: root}
	if !info.IsDir() {
		if env.archive, err = b.archives.acquire(ctx, root, info, log); err != nil {
			return nil, err
		}
		env.root = env.archive.tempDir.dir
	}
	if env.interpreter = interpreterIn(env.root); env.interpreter == "" {
		b.archives.release(env.archive)
		return nil, fmt.Errorf("%s has no bin/python that can be run", path)
	}
	return env, nil
}

// activateScript runs an environment's own set-up, in which packages and users export variables.
// A virtual environment's script holds the path that it was made at, so PATH is set afterwards.
const activateScript = `nerite_root=$1; shift; nerite_command=("$@"); set --
if [ -f "$nerite_root/bin/activate" ]; then . "$nerite_root/bin/activate"
else for script in "$nerite_root"/etc/conda/activate.d/*.sh; do [ -f "$script" ] && . "$script"; done; fi
PATH=$nerite_root/bin:$PATH exec "${nerite_command[@]}"`

// defaultVariables apply unless the server's environment sets them. The thresholds are the highest to which glibc would
// raise them by itself. With lower ones, it gives each batch's arrays back to the system, and the
// page faults of the next take longer than a simple model.
var defaultVariables = []string{
	"PYTHONIOENCODING=utf-8:backslashreplace", "MALLOC_MMAP_THRESHOLD_=33554432", "MALLOC_TRIM_THRESHOLD_=67108864",
}

// command returns a run of the interpreter, which is killed when the context ends.
func (e *environment) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, e.interpreter, args...)
	cmd.Env = slices.Concat(defaultVariables, os.Environ())
	if e.root == "" {
		return cmd
	}
	variables := slices.DeleteFunc(cmd.Env, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return name == "PYTHONHOME" || name == "VIRTUAL_ENV" || name == "CONDA_PREFIX"
	})
	prefix := "CONDA_PREFIX="
	if _, err := os.Stat(filepath.Join(e.root, "pyvenv.cfg")); err == nil {
		prefix = "VIRTUAL_ENV="
	}
	if bash := lookPath("bash"); bash != "" {
		cmd = exec.CommandContext(ctx, bash, append([]string{"-c", activateScript, "bash", e.root, e.interpreter}, args...)...)
	}
	cmd.WaitDelay = exitGrace // A child of an activation script may hold the output open.
	cmd.Env = append(variables, prefix+e.root, "PYTHONNOUSERSITE=1")
	return cmd
}
