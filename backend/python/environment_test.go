package python

import (
	"archive/tar"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func fakeEnvironment(t *testing.T, name string) (root, interpreter string) {
	root = t.TempDir()
	interpreter = filepath.Join(root, "bin", name)
	check(t, os.Mkdir(filepath.Dir(interpreter), 0o755))
	check(t, os.WriteFile(interpreter, nil, 0o755))
	return root, interpreter
}

func TestInterpreterIsFoundInOrder(t *testing.T) {
	named, inNamed := fakeEnvironment(t, "python")
	venv, inVenv := fakeEnvironment(t, "python")
	conda, inConda := fakeEnvironment(t, "python3")
	_, onPath := fakeEnvironment(t, "python3")
	finds := func(flag, want string) {
		t.Helper()
		got, err := FindInterpreter(flag)
		check(t, err)
		equal(t, got, want)
	}
	t.Setenv("VIRTUAL_ENV", venv)
	t.Setenv("CONDA_PREFIX", conda)
	t.Setenv("PATH", filepath.Dir(onPath))
	finds(named, inNamed)
	finds(inNamed, inNamed)
	finds("python3", onPath)
	for _, next := range [][2]string{{"VIRTUAL_ENV", inVenv}, {"CONDA_PREFIX", inConda}, {"PATH", onPath}} {
		finds("", next[1])
		t.Setenv(next[0], "")
	}
	finds("", "")
	_, err := FindInterpreter("python9")
	mentions(t, err, "python9")
}

func TestArchiveCannotWriteOutsideItsFolder(t *testing.T) {
	for _, name := range []string{"../escaped", "link/escaped"} {
		outside := t.TempDir()
		inside, path := filepath.Join(outside, "env"), filepath.Join(outside, "env.tar")
		check(t, os.Mkdir(inside, 0o755))
		file, err := os.Create(path)
		check(t, err)
		packer := tar.NewWriter(file)
		check(t, packer.WriteHeader(&tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: outside}))
		check(t, packer.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeReg}))
		check(t, errors.Join(packer.Close(), file.Close()))

		mentions(t, unpack(t.Context(), path, inside), "escapes")
		_, err = os.Stat(filepath.Join(outside, "escaped"))
		equal(t, errors.Is(err, fs.ErrNotExist), true)
	}
}
