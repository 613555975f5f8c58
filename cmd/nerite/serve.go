package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"

	"github.com/spf13/pflag"
	"go.uber.org/zap"
	"google.golang.org/grpc/grpclog"

	"github.com/nerite-server/nerite/cmd/nerite/internal/doctor"
	"github.com/nerite-server/nerite/internal/logging"
	"github.com/nerite-server/nerite/server"
)

// serve runs the server until a signal stops it. A second signal ends the process at once.
func serve(ctx context.Context, s *settings, flags *pflag.FlagSet, paths []string, addressFile string) error {
	ctx, stop := untilSignal(ctx)
	defer stop()
	defer tendHeap(s.options.Limits.RequestMemory)()
	if err := s.resolve(flags); err != nil {
		return err
	}
	log, err := logging.New(s.log)
	if err != nil {
		return err
	}
	defer func() { _ = log.Sync() }() // A log that nobody reads is no reason to fail.
	adoptLibraryLogs(log)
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
	if err := doctor.AtStart(runtimeOf(s.options.Backends), s.options.Models.Device, log); err != nil {
		return err
	}
	var named loose
	defer named.remove()
	repositories, err := named.gather(paths)
	if err != nil {
		return err
	}
	s.options.Repositories, s.options.Backends = append(s.options.Repositories, repositories...), named.adapt(s.options.Backends)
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
	_ = log.Sync() // What was logged at the start comes before the banner.
	if s.log.Format != "json" {
		out := logging.NewOutput(os.Stdout)
		printBanner(ctx, out, running, &s.options)
		_ = out.Sync()
	}
	if err = writeAddresses(addressFile, running.Addresses()); err == nil {
		<-ctx.Done()
	}
	log.Info("stopping")
	patience, cancel := context.WithTimeout(context.Background(), s.options.ShutdownDelay+s.exitTime)
	defer cancel()
	return errors.Join(err, running.Shutdown(patience))
}

// adoptLibraryLogs keeps libraries from writing straight to standard error, where they could block.
func adoptLibraryLogs(log *zap.Logger) {
	zap.RedirectStdLog(log)
	if os.Getenv("GRPC_GO_LOG_SEVERITY_LEVEL") == "" {
		errorLog, _ := zap.NewStdLogAt(log, zap.ErrorLevel) // The level is valid.
		grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, errorLog.Writer()))
	}
}

// writeAddresses ends the file with a line break, by which a reader knows that it is whole.
func writeAddresses(path string, a server.Addresses) error {
	if path == "" {
		return nil
	}
	text, _ := json.Marshal(map[string]string{"http": a.HTTP, "grpc": a.GRPC, "metrics": a.Metrics}) // It is all text.
	return os.WriteFile(path, append(text, '\n'), 0o644)
}
