package auth

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/internal/config"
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
	path   string
	log    *zap.Logger
	set    atomic.Pointer[tokenSet]
	readAt atomic.Int64 // In Unix nanoseconds.
	broken atomic.Bool
}

// ReadTokens reads the file, and reads it again when it is in use and a second has passed.
func ReadTokens(path string, log *zap.Logger) (*Tokens, error) {
	t := &Tokens{path: path, log: log}
	return t, t.read()
}

func (t *Tokens) read() error {
	text, err := config.ReadText(t.path)
	if err != nil {
		return fmt.Errorf("--token-file: %w", err)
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
			return fmt.Errorf("%s:%d: expected `infer TOKEN` or `admin TOKEN`", t.path, i+1)
		}
		sum := sha256.Sum256([]byte(words[1]))
		set[sum] = max(set[sum], has)
	}
	t.set.Store(&set)
	return nil
}

func (t *Tokens) rightOf(token string) right {
	now, then := time.Now().UnixNano(), t.readAt.Load()
	if time.Duration(now-then).Abs() >= rereadInterval && t.readAt.CompareAndSwap(then, now) {
		err := t.read()
		if wasBroken := t.broken.Swap(err != nil); err != nil && !wasBroken {
			t.log.Error("the token file is broken; the tokens from before stay valid", zap.Error(err))
		}
	}
	return (*t.set.Load())[sha256.Sum256([]byte(token))]
}
