package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"syscall"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/nerite-server/nerite/server/internal/auth"
	"github.com/nerite-server/nerite/server/internal/connections"
	"github.com/nerite-server/nerite/server/internal/grpcapi"
	"github.com/nerite-server/nerite/server/internal/httpapi"
	"github.com/nerite-server/nerite/server/internal/service"
)

// listen opens each port that has an address, and returns the functions that start serving them.
func (s *Server) listen(ctx context.Context) (starts []func(), err error) {
	o := &s.options
	s.service.Connections = connections.NewTable(s.service.Memory.Peers())
	for _, port := range []struct {
		name     string
		options  Listener
		prefix   string // Of the restricted-API header.
		listener *net.Listener
		start    func(*service.Endpoint, net.Listener)
	}{
		{"http", o.HTTP, "", &s.listeners.http, s.startHTTP},
		{"grpc", o.GRPC, "triton-grpc-protocol-", &s.listeners.grpc, s.startGRPC},
		{"metrics", o.Metrics, "", &s.listeners.metrics, s.startMetrics},
	} {
		gate, err := auth.NewGate(s.tokens, port.options.Restrictions, port.prefix)
		if err != nil {
			return nil, fmt.Errorf("the restrictions of the %s port: %w", port.name, err)
		}
		if port.options.Address == "" {
			continue
		}
		listener, err := open(ctx, port.options)
		if err != nil {
			return nil, explainListen(err, port.name, port.options.Address)
		}
		listener = s.service.Connections.Listen(listener.(*net.TCPListener))
		*port.listener = listener
		starts = append(starts, func() { port.start(s.endpoint(port.options, gate, listener), listener) })
	}
	return starts, nil
}

// explainListen adds a remedy where the system has named the cause.
func explainListen(err error, name, address string) error {
	service := map[string]string{"http": "HTTP", "grpc": "GRPC", "metrics": "Metrics"}[name]
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("failed to start %s service: Unavailable - Socket '%s' already in use (%w); choose another --%s-port", service, address, err, name)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("failed to start %s service: %w; give --%s-address one that this machine has", service, err, name)
	}
	return fmt.Errorf("failed to start %s service: %w", service, err)
}

func (s *Server) endpoint(options Listener, gate *auth.Gate, listener net.Listener) *service.Endpoint {
	loopback := listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	return &service.Endpoint{
		Service: s.service, Gate: gate, Forward: options.ForwardHeaders,
		Trusted: loopback || gate.Guards(auth.Repository) || s.options.Security.AllowRemoteOverrides,
	}
}

func open(ctx context.Context, options Listener) (net.Listener, error) {
	var config net.ListenConfig
	if options.ReusePort {
		config.Control = func(_, _ string, socket syscall.RawConn) error {
			var err error
			return errors.Join(socket.Control(func(fd uintptr) {
				err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
			}), err)
		}
	}
	return config.Listen(ctx, "tcp", options.Address)
}

func (s *Server) startHTTP(endpoint *service.Endpoint, listener net.Listener) {
	s.http = s.serveHTTP(httpapi.New(endpoint, s.options.Security.Origins), listener, s.options.HTTP.TLS)
}

func (s *Server) startMetrics(endpoint *service.Endpoint, listener net.Listener) {
	s.metrics = s.serveHTTP(httpapi.NewCustom(endpoint, s.options.Security.Origins, s.metricsRoutes()), listener, s.options.Metrics.TLS)
}

func (s *Server) serveHTTP(handler http.Handler, listener net.Listener, secure *tls.Config) *http.Server {
	// Failed handshakes and the like are the clients' business, so they are verbose.
	errorLog, _ := zap.NewStdLogAt(s.service.Log, zap.DebugLevel) // The level is valid.
	server := &http.Server{
		Handler: handler, TLSConfig: secure.Clone(), ErrorLog: errorLog, IdleTimeout: -1,
		ReadHeaderTimeout: s.options.Limits.HeaderTime, ReadTimeout: s.options.Limits.BodyTime,
		MaxHeaderBytes: s.service.Memory.HeaderBytes(), HTTP2: &http.HTTP2Config{MaxReceiveBufferPerConnection: int(min(s.service.Memory.Window(), 1<<20))},
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return connections.With(ctx, s.service.Connections.Find(c.RemoteAddr()))
		},
	}
	s.run(func() error {
		if secure != nil {
			return server.ServeTLS(listener, "", "")
		}
		return server.Serve(listener)
	})
	return server
}

func (s *Server) startGRPC(endpoint *service.Endpoint, listener net.Listener) {
	options := []grpc.ServerOption{
		grpc.ConnectionTimeout(s.options.Limits.HeaderTime),
		grpc.KeepaliveParams(s.options.GRPCKeepalive), grpc.KeepaliveEnforcementPolicy(s.options.GRPCPings),
	}
	if secure := s.options.GRPC.TLS; secure != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(secure)))
	}
	s.grpc = grpcapi.New(endpoint, s.options.CompressGRPC, options...)
	s.run(func() error { return s.grpc.Serve(listener) })
}

func (s *Server) run(serve func() error) {
	s.serving.Go(func() {
		if err := serve(); err != nil && !s.service.Stopping.Swap(true) {
			s.service.Log.Error("a port has stopped serving, so the server is no longer ready", zap.Error(err))
		}
	})
}
