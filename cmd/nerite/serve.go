package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/nerite-server/nerite/internal/logging"
	"github.com/nerite-server/nerite/server"
)

// serve runs the server until a signal stops it. A second signal ends the process at once.
func serve(ctx context.Context, s *settings, flags *pflag.FlagSet, paths []string, addressFile string) error {
	defer spareTheCollector()()
	if err := s.resolve(flags); err != nil {
		return err
	}
	log, err := logging.New(s.log)
	if err != nil {
		return err
	}
	for _, warning := range s.warnings {
		log.Warn(warning)
	}
	if s.options.DeadlineAdmission {
		if err := spareRunningModels(); err != nil {
			log.Warn("refusals will interrupt running models, since the scheduling policy cannot be set", zap.Error(err))
		}
	}
	s.options.Log = log
	if s.options.Backends, err = s.backends(log); err != nil {
		return err
	}
	var named loose
	defer named.remove()
	repositories, err := named.gather(paths)
	if err != nil {
		return err
	}
	s.options.Repositories, s.options.Backends = append(s.options.Repositories, repositories...), named.adapt(s.options.Backends)
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	running, err := server.Start(ctx, s.options)
	if err != nil {
		if ctx.Err() != nil {
			log.Info("stopped while starting")
			return nil
		}
		return err
	}
	if addresses := running.Addresses(); s.log.Format == "json" || s.log.File != "" {
		log.Info("serving", zap.String("http", addresses.HTTP), zap.String("grpc", addresses.GRPC), zap.String("metrics", addresses.Metrics))
	}
	if s.log.Format != "json" {
		printBanner(ctx, os.Stdout, running, &s.options)
	}
	if err = writeAddresses(addressFile, running.Addresses()); err == nil {
		<-ctx.Done()
	}
	log.Info("stopping")
	patience, cancel := context.WithTimeout(context.Background(), s.options.ShutdownDelay+s.exitTime)
	defer cancel()
	return errors.Join(err, running.Shutdown(patience))
}

// writeAddresses ends the file with a line break, by which a reader knows that it is whole.
func writeAddresses(path string, a server.Addresses) error {
	if path == "" {
		return nil
	}
	text, _ := json.Marshal(map[string]string{"http": a.HTTP, "grpc": a.GRPC, "metrics": a.Metrics}) // It is all text.
	return os.WriteFile(path, append(text, '\n'), 0o644)
}
