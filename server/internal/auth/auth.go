// Package auth decides who may use which part of the API: by bearer tokens, and by the headers
// of Triton's restricted-API flags.
package auth

import (
	"crypto/subtle"
	"fmt"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend"
)

// An Area is a group of endpoints.
type Area struct {
	// Name is the one that Triton's restricted-API flags use.
	Name string
	need right
}

// The areas. Index and Repository go by one name, but reading the index takes a lesser right.
var (
	Health       = Area{"health", anyone}
	Metadata     = Area{"metadata", infer}
	Inference    = Area{"inference", infer}
	SharedMemory = Area{"shared-memory", infer}
	Config       = Area{"model-config", infer}
	Statistics   = Area{"statistics", infer}
	Index        = Area{"model-repository", infer}
	Repository   = Area{"model-repository", admin}
	Trace        = Area{"trace", admin}
	Logging      = Area{"logging", admin}

	// No flag restricts these.
	Public    = Area{"", anyone}
	Metrics   = Area{"", infer}
	Profiling = Area{"", admin}
)

var restrictable = []string{
	Health.Name, Metadata.Name, Inference.Name, SharedMemory.Name, Config.Name, Statistics.Name,
	Repository.Name, Trace.Name, Logging.Name,
}

type header struct{ key, value string }

// A Gate guards one listener. It is safe for concurrent use.
type Gate struct {
	tokens     *Tokens
	restricted map[string]header
	// subject is what Triton's refusal calls a restricted area.
	subject string
}

// NewGate takes tokens, or nil, and restrictions written AREA[,AREA]:KEY=VALUE. The prefix goes
// before each key.
func NewGate(tokens *Tokens, restrictions []string, prefix string) (*Gate, error) {
	g := &Gate{tokens: tokens, restricted: map[string]header{}, subject: "API"}
	if prefix != "" { // Only gRPC has one.
		g.subject = "protocol"
	}
	for _, text := range restrictions {
		names, pair, _ := strings.Cut(text, ":")
		key, value, _ := strings.Cut(pair, "=")
		if key == "" || value == "" {
			return nil, fmt.Errorf("a restriction is written AREA[,AREA]:KEY=VALUE, with a key and a value")
		}
		for name := range strings.SplitSeq(names, ",") {
			if !slices.Contains(restrictable, name) {
				return nil, fmt.Errorf("cannot restrict %q; the areas are %s", name, strings.Join(restrictable, ", "))
			}
			if _, twice := g.restricted[name]; twice {
				return nil, fmt.Errorf("%q is restricted twice; name it in one group", name)
			}
			g.restricted[name] = header{strings.ToLower(prefix + key), value}
		}
	}
	return g, nil
}

// Guards reports whether the area takes a credential.
func (g *Gate) Guards(area Area) bool {
	_, restricted := g.restricted[area.Name]
	return restricted || g.tokens != nil && area.need != anyone
}

// Check returns an error unless the request's headers give access to the area. With a token and
// a restriction, both are needed.
func (g *Gate) Check(area Area, header func(key string) string) error {
	if g.tokens != nil && area.need != anyone {
		scheme, token, _ := strings.Cut(header("authorization"), " ")
		has := g.tokens.rightOf(strings.TrimSpace(token))
		switch {
		case !strings.EqualFold(scheme, "bearer"):
			return backend.Errorf(backend.Unauthenticated, "this server needs a token: send the header 'Authorization: Bearer TOKEN'")
		case has == anyone:
			return backend.Errorf(backend.Unauthenticated, "the bearer token is not known to this server")
		case has < area.need:
			return backend.Errorf(backend.PermissionDenied, "the bearer token allows inference only, and this call needs the admin right")
		}
	}
	if want, ok := g.restricted[area.Name]; ok && subtle.ConstantTimeCompare([]byte(header(want.key)), []byte(want.value)) != 1 {
		return backend.Errorf(backend.PermissionDenied, "This %s is restricted, expecting header '%s'", g.subject, want.key)
	}
	return nil
}

// IsCredential reports whether a header, in lower case, is one that must not reach models.
func (g *Gate) IsCredential(key string) bool {
	for _, want := range g.restricted {
		if key == want.key {
			return true
		}
	}
	return g.tokens != nil && key == "authorization"
}
