package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/nerite-server/nerite/proto/inference"
)

// A server is a process that this program has started, with its files.
type server struct {
	pb.GRPCInferenceServiceClient
	models              repository
	root, dir, pids     string
	http, grpc, metrics string
	command             *exec.Cmd
	exited              chan error
	connection          *grpc.ClientConn
	client              *http.Client
}

// choosePorts sets the server's addresses and returns their flags. It holds each port until all are
// chosen, or the system could give the same one twice.
func (s *server) choosePorts() (flags []string, err error) {
	for name, address := range map[string]*string{"http": &s.http, "grpc": &s.grpc, "metrics": &s.metrics} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		*address = listener.Addr().String()
		host, port, _ := strings.Cut(*address, ":")
		flags = append(flags, "--"+name+"-address="+host, "--"+name+"-port="+port)
	}
	return flags, nil
}

func dial(address string) (*grpc.ClientConn, error) {
	return grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithStaticStreamWindowSize(1<<16), grpc.WithStaticConnWindowSize(1<<24))
}

func startServer(executable string, models func(pids string) repository, flags ...string) (*server, error) {
	root, err := os.MkdirTemp("", "nerite-chaos-")
	if err != nil {
		return nil, err
	}
	s := &server{root: root, dir: filepath.Join(root, "models"), pids: filepath.Join(root, "pids"), exited: make(chan error, 1)}
	s.models, s.client = models(s.pids), &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}
	ports, err := s.choosePorts()
	if err != nil {
		return nil, err
	}
	flags = slices.Concat(flags, ports, []string{"--model-repository=" + s.dir})
	log, err := os.Create(filepath.Join(root, "log"))
	if err = errors.Join(err, os.Mkdir(s.pids, 0o700), s.models.write(s.dir)); err != nil {
		return nil, err
	}
	defer log.Close()
	s.command = exec.Command(executable, flags...)
	s.command.Stdout, s.command.Stderr = log, log
	if s.connection, err = dial(s.grpc); err != nil {
		return nil, err
	}
	s.GRPCInferenceServiceClient = pb.NewGRPCInferenceServiceClient(s.connection)
	if err := s.command.Start(); err != nil {
		return nil, err
	}
	go func() { s.exited <- s.command.Wait() }()
	if !eventually(time.Minute, func() bool { return len(s.exited) > 0 || s.ready() }) || len(s.exited) > 0 {
		return nil, s.stop(errors.New("the server did not start"))
	}
	return s, nil
}

func eventually(patience time.Duration, condition func() bool) bool {
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func (s *server) get(url string) (string, bool) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+url, nil) // The address is ours.
	request.Close = true
	reply, err := s.client.Do(request)
	if err != nil {
		return "", false
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return string(body), err == nil && reply.StatusCode == http.StatusOK
}

func (s *server) ready() bool {
	_, ok := s.get(s.http + "/v2/health/ready")
	return ok
}

// metric adds up the samples of a name.
func (s *server) metric(name string) (sum int) {
	text, _ := s.get(s.metrics + "/metrics")
	for _, sample := range regexp.MustCompile(`(?m)^`+name+`(?:\{.*\})? (\S+)$`).FindAllStringSubmatch(text, -1) {
		value, _ := strconv.ParseFloat(sample[1], 64)
		sum += int(value)
	}
	return sum
}

// residentMB is the server's own memory, without its workers'.
func (s *server) residentMB() float64 {
	process, _ := procfs.NewProc(s.command.Process.Pid) // If it is gone, the requests fail.
	status, _ := process.NewStatus()
	return float64(status.VmRSS) / 1e6
}

// descendants returns the processes below the server.
func (s *server) descendants() []int {
	all, _ := procfs.AllProcs()
	family := []int{s.command.Process.Pid}
	for grown := true; grown; {
		grown = false
		for _, process := range all {
			if stat, err := process.Stat(); err == nil && slices.Contains(family, stat.PPID) && !slices.Contains(family, process.PID) {
				family, grown = append(family, process.PID), true
			}
		}
	}
	return family[1:]
}

// workers returns the server's processes that run a model.
func (s *server) workers(model string) []int {
	return slices.DeleteFunc(s.descendants(), func(pid int) bool {
		name, _ := os.ReadFile(filepath.Join(s.pids, strconv.Itoa(pid)))
		return string(name) != model
	})
}

// stop ends the server, and adds to err if that does not go cleanly. The log is kept after a failure.
func (s *server) stop(err error) error {
	s.connection.Close()
	s.client.CloseIdleConnections()
	children := s.descendants()
	_ = s.command.Process.Signal(syscall.SIGTERM) // It may have exited.
	select {
	case status := <-s.exited:
		err = errors.Join(err, status)
	case <-time.After(40 * time.Second):
		err = errors.Join(err, errors.New("the server did not exit"), s.command.Process.Kill())
	}
	running := func(pid int) bool {
		process, _ := procfs.NewProc(pid)
		stat, err := process.Stat()
		return err == nil && stat.PID == pid && stat.State != "Z"
	}
	if !eventually(5*time.Second, func() bool { return !slices.ContainsFunc(children, running) }) {
		err = errors.Join(err, errors.New("a worker outlived the server"))
	}
	if err != nil {
		return fmt.Errorf("%w\nthe server's log is %s", err, filepath.Join(s.root, "log"))
	}
	return os.RemoveAll(s.root)
}
