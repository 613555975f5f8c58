package httpapi

import (
	"net/http"
	"strconv"
	"time"

	"github.com/nerite-server/nerite/internal/tracing"
)

const idHeader, timingHeader = "X-Request-Id", "Server-Timing"

// A recorder adds a request's id and times to the headers of its response, and notes the status.
type recorder struct {
	http.ResponseWriter
	request *tracing.Request
	status  int // Zero until the headers are written.
	values  [2]string
}

// record hands each request to next with a recorder, and writes the access log.
func (a *api) record(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var start time.Time
		if a.AccessLog {
			start = time.Now()
		}
		recorded := &recorder{ResponseWriter: w, request: tracing.NewRequest(r.Context(), r.Header.Get(idHeader))}
		next.ServeHTTP(recorded, r)
		if recorded.begin(http.StatusOK); a.AccessLog {
			a.LogAccess("http", recorded.request.ID(), r.RemoteAddr, r.Method+" "+r.URL.Path, r.PathValue("model"), strconv.Itoa(recorded.status), start)
		}
	})
}

func (r *recorder) begin(status int) {
	if r.status != 0 {
		return
	}
	header := r.Header()
	r.status, r.values[0], header[idHeader] = status, r.request.ID(), r.values[:1:1]
	if queue, compute, ok := r.request.Times(); ok {
		text := appendMilliseconds(append(make([]byte, 0, 64), "queue;dur="...), queue)
		r.values[1], header[timingHeader] = string(appendMilliseconds(append(text, ", compute;dur="...), compute)), r.values[1:]
	}
}

func appendMilliseconds(text []byte, d time.Duration) []byte {
	return strconv.AppendFloat(text, float64(d.Microseconds())/1000, 'f', -1, 64)
}

func (r *recorder) WriteHeader(status int) {
	r.begin(status)
	r.ResponseWriter.WriteHeader(status)
}

func (r *recorder) Write(data []byte) (int, error) {
	r.begin(http.StatusOK)
	return r.ResponseWriter.Write(data)
}

// FlushError and Unwrap are for http.ResponseController.
func (r *recorder) FlushError() error {
	r.begin(http.StatusOK)
	return http.NewResponseController(r.ResponseWriter).Flush()
}

func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }
