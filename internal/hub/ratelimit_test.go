package hub

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestRateLimitIsWaitedOutAsItsHeadersAsk(t *testing.T) {
	for _, c := range []struct {
		header, value string
		refusals      int
		took          time.Duration
		mention       string
	}{
		{"RateLimit", `"resolvers";r=0;t=55`, 1, 55 * time.Second, ""},
		{"Retry-After", "120", 2, 240 * time.Second, ""},
		{"Retry-After", "Sat, 01 Jan 2000 00:01:00 GMT", 1, time.Minute, ""}, // The fake clock starts at that midnight.
		{"Retry-After", "soon", 3, 7 * time.Second, ""},
		{"Retry-After", "86400", 1, 0, "try again in 24h"},
		{"Retry-After", "60", 99, mostWaits * time.Minute, "HF_TOKEN"},
	} {
		synctest.Test(t, func(t *testing.T) {
			header, start, left := http.Header{}, time.Now(), c.refusals
			header.Set(c.header, c.value)
			err := new(Client).patiently(t.Context(), func() error {
				if left--; left < 0 {
					return nil
				}
				return rateLimit{errors.New("429"), askedWait(header, time.Now())}
			})
			if took := time.Since(start); took != c.took || (err == nil) != (c.mention == "") || err != nil && !strings.Contains(err.Error(), c.mention) {
				t.Errorf("%s: %s took %v and gave %v; want %v and %q", c.header, c.value, took, err, c.took, c.mention)
			}
		})
	}
}
