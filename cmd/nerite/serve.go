package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/nerite-server/nerite/internal/logging"
	"github.com/nerite-server/nerite/server"
)

// serve runs the server until a signal stops it. A second signal ends the process at once.
func serve(ctx context.Context, s *settings, flags *pflag.FlagSet) error {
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
	s.options.Log = log
	if s.options.Backends, err = s.backends(log); err != nil {
		return err
	}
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

	<-ctx.Done()
	log.Info("stopping")
	patience, cancel := context.WithTimeout(context.Background(), s.options.ShutdownDelay+s.exitTime)
	defer cancel()
	return running.Shutdown(patience)
}
