//go:build unix

package python

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

//go:embed worker/*.py worker/*/*.py worker/shipped_backends/*/*.py worker/shipped_backends/*/*.json
var sources embed.FS

// A process is a worker's interpreter, in a process group with its children. On Linux the group's
// leader is a small parent of the worker, which also ends the children that leave the group. See
// worker/nerite_worker/reaper.py.
//
// Each socket runs one way. On a shared one, every read would wake the side that waits for it.
type process struct {
	cmd     *exec.Cmd
	tempDir *tempDir
	// The main thread reads work, and another thread control.
	work, control           *os.File
	answers, stdout, stderr *os.File

	mu    sync.Mutex // Guards ended.
	ended bool
}

// startProcess starts a worker. One that is debugged gets the server's terminal.
func startProcess(env *environment, args []string, debug bool, log *zap.Logger) (_ *process, err error) {
	p := new(process)
	if p.tempDir, err = newTempDir(log); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	if err := os.CopyFS(p.tempDir.dir, sources); err != nil {
		return nil, err
	}
	var theirs [5]*os.File
	for i, ours := range []**os.File{&p.work, &p.control, &p.answers, &p.stdout, &p.stderr} {
		if i < 3 {
			*ours, theirs[i], err = socketPair(ours == &p.answers)
		} else {
			*ours, theirs[i], err = os.Pipe()
		}
		if err != nil {
			return nil, err
		}
		defer theirs[i].Close()
	}
	script := filepath.Join(p.tempDir.dir, "worker", "start_worker.py")
	if debug {
		args = append(args, "debug")
	}
	p.cmd = env.command(context.Background(), append([]string{"-u", "-B", script}, args...)...)
	p.cmd.ExtraFiles, p.cmd.Stdout, p.cmd.Stderr = theirs[:3], theirs[3], theirs[4]
	// Only from another session can a process read a terminal on which it is not in the foreground.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: !debug, Setsid: debug}
	if debug {
		p.cmd.Stdin, p.cmd.Stdout = os.Stdin, os.Stdout
	}
	if err := p.cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting Python: %w", err)
	}
	p.tempDir.guardGroup(p.cmd.Process.Pid)
	return p, nil
}

// socketPair leaves an end that we write out of Go's poller, which the worker's reads would wake.
func socketPair(reading bool) (ours, theirs *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	for _, fd := range pair {
		unix.CloseOnExec(fd)
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<20) // The default size works too, only more slowly.
	}
	if err := unix.SetNonblock(pair[0], reading); err != nil {
		return nil, nil, errors.Join(err, unix.Close(pair[0]), unix.Close(pair[1]))
	}
	return os.NewFile(uintptr(pair[0]), "worker"), os.NewFile(uintptr(pair[1]), "server"), nil
}

// wait waits for the interpreter to end, kills its group, and says how it ended.
func (p *process) wait() string {
	_ = p.cmd.Wait()
	p.signal(-p.cmd.Process.Pid, syscall.SIGKILL)
	p.mu.Lock()
	p.ended = true
	p.mu.Unlock()
	// A child that left the group may hold the sockets open.
	for _, socket := range []*os.File{p.work, p.control} {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
		}
	}
	status, _ := p.cmd.ProcessState.Sys().(syscall.WaitStatus)
	switch {
	case !status.Signaled():
		return fmt.Sprintf("exited with status %d", status.ExitStatus())
	case status.Signal() == syscall.SIGKILL:
		return "was killed by SIGKILL, perhaps for lack of memory"
	}
	return fmt.Sprintf("was killed by %s (%s)", unix.SignalName(status.Signal()), status.Signal())
}

// reaperGrace is how long the reaper may take to end a worker and its children.
const reaperGrace = 5 * time.Second

// kill ends the worker and its children, without waiting for that.
func (p *process) kill() {
	killGroup := func() { p.signal(-p.cmd.Process.Pid, syscall.SIGKILL) }
	if runtime.GOOS != "linux" {
		killGroup()
		return
	}
	p.signal(p.cmd.Process.Pid, syscall.SIGTERM)
	time.AfterFunc(reaperGrace, killGroup)
}

func (p *process) signal(target int, signal syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.ended { // Afterwards the number may be another process's.
		_ = syscall.Kill(target, signal)
	}
}

// dumpStacks has the interpreter print where each of its threads is.
func (p *process) dumpStacks() { _ = p.cmd.Process.Signal(syscall.SIGUSR1) }

func (p *process) close() {
	for _, file := range []*os.File{p.work, p.control, p.answers, p.stdout, p.stderr} {
		file.Close()
	}
	p.tempDir.remove()
}
