package auth

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"

	"github.com/nerite-server/nerite/internal/textfile"
)

// A right includes those before it.
type right int

const (
	anyone right = iota
	infer
	admin
)

const rereadInterval = time.Second

// Looking up a hash takes no longer for a nearly right token.
type tokenSet map[[sha256.Size]byte]right

// Tokens follows a file with a right and a token on each line. It is safe for concurrent use.
type Tokens struct {
	path    string
	log     *zap.Logger
	current atomic.Pointer[reading]
	reads   singleflight.Group
}

// A reading is never changed.
type reading struct {
	tokens tokenSet
	at     time.Time
	broken bool
}

// ReadTokens reads the file, and reads it again when it is in use and a second has passed.
func ReadTokens(path string, log *zap.Logger) (*Tokens, error) {
	t := &Tokens{path: path, log: log}
	tokens, err := t.read()
	if err == nil && len(tokens) == 0 {
		err = fmt.Errorf("%s holds no token, so nobody could use the server; expected lines of `infer TOKEN` or `admin TOKEN`", path)
	}
	t.current.Store(&reading{tokens: tokens, at: time.Now()})
	return t, err
}

func (t *Tokens) read() (tokenSet, error) {
	text, err := textfile.Read(t.path)
	if err != nil {
		return nil, fmt.Errorf("--token-file: %w", err)
	}
	set := tokenSet{}
	for i, line := range strings.Split(text, "\n") {
		words := strings.Fields(line)
		if len(words) == 0 || strings.HasPrefix(words[0], "#") {
			continue
		}
		has := map[string]right{"infer": infer, "admin": admin}[words[0]]
		if has == anyone || len(words) < 2 || len(words) > 2 && !strings.HasPrefix(words[2], "#") {
			// The line is not quoted, because it may hold a secret.
			return nil, fmt.Errorf("%s:%d: expected `infer TOKEN` or `admin TOKEN`", t.path, i+1)
		}
		sum := sha256.Sum256([]byte(words[1]))
		set[sum] = max(set[sum], has)
	}
	return set, nil
}

func (t *Tokens) rightOf(token string) right {
	// Every caller waits for the read: after a quiet hour, the old set may hold a token long withdrawn.
	if time.Since(t.current.Load().at) >= rereadInterval {
		_, _, _ = t.reads.Do("", func() (any, error) {
			t.refresh()
			return nil, nil
		})
	}
	return t.current.Load().tokens[sha256.Sum256([]byte(token))]
}

func (t *Tokens) refresh() {
	before := t.current.Load()
	tokens, err := t.read()
	if err != nil {
		if tokens = before.tokens; !before.broken {
			t.log.Error("the token file is broken; the tokens from before stay valid", zap.Error(err))
		}
	}
	t.current.Store(&reading{tokens, time.Now(), err != nil})
}
