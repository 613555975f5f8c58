package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// untilSignal returns a context that ends at SIGINT, SIGTERM or SIGHUP. After that, a SIGINT or a
// SIGTERM ends the process at once. A SIGHUP never does, since a terminal that closes may send two.
func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	// Go ends a program that writes to a closed standard output or error, unless it asks for SIGPIPE.
	// Ignoring the signal would do too, but Python workers would inherit that.
	unread := make(chan os.Signal, 1)
	signal.Notify(unread, syscall.SIGPIPE)
	stopping := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // Under nohup the server stays.
		signal.Notify(unread, syscall.SIGHUP)
		stopping = append(stopping, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(ctx, stopping...)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
