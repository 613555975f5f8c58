package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"
)

const (
	// longestWait is two of the hub's windows. A longer wait is left to the user.
	longestWait = 10 * time.Minute
	// mostWaits is how many times in a row a request is sent again after a 429.
	mostWaits = 5
)

// A rateLimit is an answer of 429.
type rateLimit struct {
	error
	// wait is what the headers ask for, or zero if they do not say.
	wait time.Duration
}

// windowReset finds the seconds in a RateLimit header such as `"api";r=0;t=55`.
var windowReset = regexp.MustCompile(`;\s*t\s*=\s*(\d+)`)

// askedWait reads the hub's own header, and the standard one that mirrors and proxies send.
func askedWait(header http.Header, now time.Time) time.Duration {
	text := header.Get("Retry-After")
	if date, err := http.ParseTime(text); err == nil {
		return max(date.Sub(now), 0)
	}
	if found := windowReset.FindStringSubmatch(header.Get("RateLimit")); found != nil && text == "" {
		text = found[1]
	}
	seconds, _ := strconv.ParseUint(text, 10, 32) // What is not a number counts as zero.
	return time.Duration(seconds) * time.Second
}

// patiently repeats a request for as long as the hub's rate limit asks it to wait.
func (c *Client) patiently(ctx context.Context, request func() error) error {
	for waits := 0; ; waits++ {
		err := request()
		limit, limited := errors.AsType[rateLimit](err)
		if !limited {
			return err
		}
		wait := max(limit.wait, time.Second<<waits)
		if wait > longestWait || waits == mostWaits {
			return refusal{fmt.Errorf("%w; try again in %v, or set HF_TOKEN for a higher limit", err, wait.Round(time.Second))}
		}
		if c.Waiting != nil {
			c.Waiting(err, wait)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
