//go:build unix

package python

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"go.uber.org/zap"
)

// guardScript cleans up when its input ends, which happens however the server exits. A worker
// cannot do this for itself, since native code may hold its interpreter for ever. The group's
// leader first gets a second to end the children that have left the group.
const guardScript = `trap '' HUP INT TERM; read group; read never
[ -n "$group" ] && { kill -s TERM "$group" && sleep 1; kill -s KILL -- "-$group"; }; rm -rf -- "$1"`

// A tempDir is a temporary folder, and optionally a process group, that will not outlive the server.
type tempDir struct {
	dir   string
	guard *exec.Cmd // Nil on a system without a shell.
	input io.WriteCloser
}

func newTempDir(log *zap.Logger) (*tempDir, error) {
	dir, err := os.MkdirTemp("", "nerite-python-")
	if err != nil {
		return nil, fmt.Errorf("a Python model needs a writable temporary folder; set TMPDIR: %w", err)
	}
	guard := exec.Command("/bin/sh", "-c", guardScript, "nerite-guard", dir)
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := guard.StdinPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		log.Warn("if the server is killed, a hung Python worker may outlive it", zap.Error(err))
		return &tempDir{dir: dir}, nil
	}
	return &tempDir{dir, guard, input}, nil
}

func (s *tempDir) guardGroup(group int) {
	if s.guard != nil {
		fmt.Fprintln(s.input, group)
	}
}

func (s *tempDir) remove() {
	os.RemoveAll(s.dir)
	if s.guard != nil {
		_ = s.guard.Process.Kill()
		_ = s.guard.Wait()
	}
}
