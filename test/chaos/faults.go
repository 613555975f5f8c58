package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	pb "github.com/nerite-server/nerite/proto/inference"
)

// A saboteur injects one fault at a time. Some go on in the background for a while.
type saboteur struct {
	*server
	random    *rand.Rand
	lingering sync.WaitGroup
}

var errNoTarget = errors.New("no worker is running just now")

type fault struct {
	name   string
	inject func(*saboteur) error
}

var faults = []fault{
	{"workers killed", (*saboteur).kill},
	{"workers frozen", (*saboteur).freeze},
	{"reloads", (*saboteur).reload},
	{"unloads", (*saboteur).unload},
	{"broken files saved", (*saboteur).breakFile},
	{"disconnects in mid-body", (*saboteur).disconnect},
	{"streams left unread", (*saboteur).stall},
}

func (s *saboteur) pick(names ...string) string { return names[s.random.IntN(len(names))] }

func (s *saboteur) anyModel() string {
	return s.pick("negate", "negate", "step", "total", "stream", "relay", "chain")
}

// worker returns a handle that stays with the process, even if its number is used again.
func (s *saboteur) worker() (*os.Process, error) {
	pids := s.workers(s.pick("step", "step", "total", "stream", "relay"))
	if len(pids) == 0 {
		return nil, errNoTarget
	}
	return os.FindProcess(pids[s.random.IntN(len(pids))])
}

func (s *saboteur) kill() error {
	worker, err := s.worker()
	if err != nil || worker.Signal([]os.Signal{syscall.SIGKILL, syscall.SIGSEGV}[s.random.IntN(2)]) != nil {
		return errNoTarget
	}
	return nil
}

// freeze sometimes outlasts the execution time limit.
func (s *saboteur) freeze() error {
	worker, err := s.worker()
	if err != nil || worker.Signal(syscall.SIGSTOP) != nil {
		return errNoTarget
	}
	pause := []time.Duration{50, 100, 200, 300, 2500}[s.random.IntN(5)] * time.Millisecond
	s.lingering.Go(func() {
		time.Sleep(pause)
		_ = worker.Signal(syscall.SIGCONT) // The server may have replaced it.
	})
	return nil
}

func (s *server) load(model string) error {
	ctx, cancel := context.WithTimeout(context.Background(), hangTime)
	defer cancel()
	_, err := s.RepositoryModelLoad(ctx, &pb.RepositoryModelLoadRequest{ModelName: model})
	return err
}

func (s *server) cycle(model string) error {
	ctx, cancel := context.WithTimeout(context.Background(), hangTime)
	defer cancel()
	_, err := s.RepositoryModelUnload(ctx, &pb.RepositoryModelUnloadRequest{ModelName: model})
	return errors.Join(err, s.load(model))
}

func (s *saboteur) reload() error { return s.restore(s.anyModel()) }

func (s *saboteur) restore(model string) error {
	return errors.Join(s.models.write(s.dir, model), s.load(model))
}

func (s *saboteur) unload() error { return s.cycle(s.anyModel()) }

func (s *saboteur) breakFile() error {
	model := s.pick("negate", "step", "stream")
	file := s.pick("config.pbtxt", map[bool]string{true: "1/model.onnx", false: "1/model.py"}[model == "negate"])
	content := s.models[model][file]
	if err := os.WriteFile(filepath.Join(s.dir, model, file), []byte(content[:len(content)/2]+"\n{{"), 0o600); err != nil {
		return err
	}
	if s.load(model) == nil {
		return fmt.Errorf("%s loaded with a broken %s", model, file)
	}
	return s.restore(model)
}

func (s *saboteur) disconnect() error {
	connection, err := net.Dial("tcp", s.http)
	if err != nil {
		return err
	}
	defer connection.Close()
	_, err = fmt.Fprintf(connection, "POST /v2/models/calm_negate/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\n{%*s", s.random.IntN(90000), "")
	return err
}

// stall asks for an endless stream, reads none of it, and later drops the connection.
func (s *saboteur) stall() error {
	connection, err := dial(s.grpc)
	if err != nil {
		return err
	}
	request := message(s.pick("calm_stream", "stream", "streaming_chain"), []int32{0, 1 << 30})
	stream, err := pb.NewGRPCInferenceServiceClient(connection).ModelStreamInfer(context.Background())
	if err == nil {
		err = stream.Send(request)
	}
	s.lingering.Go(func() {
		time.Sleep(2 * time.Second)
		connection.Close()
	})
	return err
}
