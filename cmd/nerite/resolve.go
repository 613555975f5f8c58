package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/nerite-server/nerite/internal/textfile"
)

// watchInterval leaves room, within a second, for files to settle and a model to load.
const watchInterval = 100 * time.Millisecond

// resolve completes the server's options from the flags that depend on one another.
func (s *settings) resolve(flags *pflag.FlagSet) error {
	s.resolveNetwork()
	return cmp.Or(s.resolveModels(flags), s.resolveTLS(), s.resolveTracing())
}

func (s *settings) resolveModels(flags *pflag.FlagSet) error {
	m := &s.options.Models
	m.Explicit = s.controlMode == "explicit"
	if m.DrainTime == 0 && flags.Changed("model-drain-timeout-secs") {
		return errors.New("--model-drain-timeout-secs is 0, so every reload would fail requests; expected a number above 0")
	}
	m.DrainTime = cmp.Or(m.DrainTime, s.exitTime)
	if s.controlMode == "poll" {
		m.PollInterval = s.pollTime
	} else if flags.Changed("repository-poll-secs") {
		s.warnings = append(s.warnings, "--repository-poll-secs has no effect without --model-control-mode=poll")
	}
	if s.watch {
		m.PollInterval, m.TolerateErrors = watchInterval, m.TolerateErrors || !flags.Changed("exit-on-error")
	}
	switch {
	case len(m.Load) > 0 && !m.Explicit && !m.OnDemand:
		return errors.New("--load-model needs --model-control-mode=explicit or --load-on-demand; without them every model is loaded")
	case m.IdleTime > 0 && !m.OnDemand:
		return errors.New("--unload-idle-secs needs --load-on-demand, which brings a model back")
	case m.MaxMemory > 0 && !m.OnDemand:
		return errors.New("--max-model-memory needs --load-on-demand, which brings a model back")
	case m.ConfigName != "" && filepath.Base(m.ConfigName) != m.ConfigName:
		return fmt.Errorf("--model-config-name is %q; expected the NAME of configs/NAME.pbtxt", m.ConfigName)
	case !s.http.allow && !s.grpc.allow:
		return errors.New("--allow-http and --allow-grpc are both false, so nobody could send a request")
	}
	return nil
}

func (s *settings) resolveNetwork() {
	o := &s.options
	address := func(p port, fallback string) string {
		if !p.allow {
			return ""
		}
		return net.JoinHostPort(strings.Trim(cmp.Or(p.address, fallback), "[]"), strconv.Itoa(p.number))
	}
	o.HTTP.Address, o.GRPC.Address = address(s.http, s.host), address(s.grpc, s.host)
	o.Metrics.Address = address(s.metrics, cmp.Or(s.http.address, s.host))
	if pings := &o.GRPCPings; s.anyPings || pings.MinTime == 0 { // gRPC takes zero for its default.
		pings.MinTime, pings.PermitWithoutStream = time.Nanosecond, pings.PermitWithoutStream || s.anyPings
	}
	o.CompressGRPC = s.compression != "none"
}

type tlsFiles struct{ cert, key, clientCA string }

func (f tlsFiles) load(flags string) (*tls.Config, error) {
	if f.cert == "" || f.key == "" {
		return nil, fmt.Errorf("TLS needs both %s", flags)
	}
	cert, certErr := textfile.Read(f.cert)
	key, keyErr := textfile.Read(f.key)
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	if err = cmp.Or(certErr, keyErr, err); err != nil {
		return nil, fmt.Errorf("%s: %w", flags, err)
	}
	secure := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	if f.clientCA == "" {
		return secure, nil
	}
	authorities, err := textfile.Read(f.clientCA)
	secure.ClientAuth, secure.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	if err == nil && !secure.ClientCAs.AppendCertsFromPEM([]byte(authorities)) {
		err = fmt.Errorf("%s holds no certificate; expected the clients' authorities in PEM", f.clientCA)
	}
	return secure, err
}

func (s *settings) resolveTLS() (err error) {
	o := &s.options
	if s.tls != (tlsFiles{}) {
		if o.HTTP.TLS, err = s.tls.load("--tls-cert and --tls-key"); err != nil {
			return err
		}
		o.GRPC.TLS, o.Metrics.TLS = o.HTTP.TLS, o.HTTP.TLS
	}
	switch asked := s.useSSL || s.useMutual; {
	case !asked && s.grpcTLS != (tlsFiles{}):
		return errors.New("--grpc-server-cert, --grpc-server-key and --grpc-root-cert protect nothing without --grpc-use-ssl=true")
	case !asked:
		return nil
	case s.tls != (tlsFiles{}):
		return errors.New("--tls-cert covers gRPC too; leave out either it or --grpc-use-ssl")
	case s.useMutual && s.grpcTLS.clientCA == "":
		return errors.New("--grpc-use-ssl-mutual needs --grpc-root-cert, the authorities of the clients")
	case !s.useMutual && s.grpcTLS.clientCA != "":
		s.warnings = append(s.warnings, "clients are not checked against --grpc-root-cert without --grpc-use-ssl-mutual=true")
		s.grpcTLS.clientCA = ""
	}
	o.GRPC.TLS, err = s.grpcTLS.load("--grpc-server-cert and --grpc-server-key")
	return err
}

// splitSetting reads [SCOPE,]KEY=VALUE.
func splitSetting(flag, text string) (scope, key, value string, err error) {
	key, value, ok := strings.Cut(text, "=")
	if before, after, scoped := strings.Cut(key, ","); scoped {
		scope, key = before, after
	}
	if !ok || key == "" {
		err = fmt.Errorf("--%s is %q; expected [NAME,]SETTING=VALUE", flag, text)
	}
	return scope, key, value, err
}

func (s *settings) resolveTracing() error {
	t := &s.options.Tracing
	t.Settings, t.Resource = map[string]string{}, map[string]string{}
	var milliseconds int
	numbers := map[string]*int{"bsp_max_queue_size": &t.QueueSize, "bsp_max_export_batch_size": &t.BatchSize, "bsp_schedule_delay": &milliseconds}
	for _, text := range s.traceConfig {
		scope, key, value, err := splitSetting("trace-config", text)
		otel := scope == "opentelemetry"
		switch {
		case err != nil:
			return err
		case scope == "" && (key == "level" || key == "rate" || key == "count"):
			t.Settings["trace_"+key] = strings.ToUpper(value)
		case scope == "" && key == "mode" && strings.EqualFold(value, "opentelemetry"):
		case otel && key == "url":
			if t.URL = value; !strings.Contains(value, "://") {
				t.URL = "http://" + value
			}
		case otel && key == "resource" && strings.Contains(value, "="):
			name, attribute, _ := strings.Cut(value, "=")
			t.Resource[name] = attribute
		case otel && numbers[key] != nil:
			if *numbers[key], err = strconv.Atoi(value); err != nil {
				return fmt.Errorf("--trace-config=%s: expected a whole number", text)
			}
		default:
			return fmt.Errorf("--trace-config=%s is not supported: traces go to an OpenTelemetry collector; expected mode=opentelemetry, "+
				"level, rate, count, or opentelemetry with url, resource=KEY=VALUE or bsp_*", text)
		}
	}
	t.Delay = time.Duration(milliseconds) * time.Millisecond
	return nil
}
