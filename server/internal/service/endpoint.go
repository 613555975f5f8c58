package service

import (
	"regexp"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/server/internal/auth"
)

// An Endpoint is the Service as one listener offers it.
type Endpoint struct {
	*Service
	Gate *auth.Gate
	// Forward picks the headers that become request parameters, or is nil.
	Forward *regexp.Regexp
	// Trusted allows loading with overrides.
	Trusted bool
}

// ForwardHeaders turns the matching headers into parameters of the call, under lower-case names.
// Credentials for the server stay behind.
func (e *Endpoint) ForwardHeaders(c *Call, headers map[string][]string) error {
	for key, values := range headers {
		if key = strings.ToLower(key); !e.Forward.MatchString(key) || e.Gate.IsCredential(key) {
			continue
		}
		if reservedHeader.MatchString(key) {
			return invalid("Header '%s' is reserved for Triton usage and cannot be forwarded; it matches the pattern %q", key, e.Forward)
		}
		value := ValidText(strings.Join(values, ", "))
		if err := c.Reserve(ParameterOverhead + len(key) + len(value)); err != nil {
			return err
		}
		c.SetParameter(key, value)
	}
	return nil
}

// reservedHeader matches the parameters that are meant for the server and cannot be text, as a header is.
var reservedHeader = regexp.MustCompile(`^(sequence_start|sequence_end|priority|timeout|binary_data_output|triton_.*)$`)

// LogAccess writes a line of the access log.
func (s *Service) LogAccess(protocol, id, peer, target, model, status string, start time.Time) {
	s.Log.Info("request", zap.String("request_id", id), zap.String("protocol", protocol), zap.String("peer", peer),
		zap.String("target", target), zap.String("model", model), zap.String("status", status), zap.Duration("took", time.Since(start)))
}
