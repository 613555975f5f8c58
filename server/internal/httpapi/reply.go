package httpapi

import (
	"bytes"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
)

var (
	jsonType   = []string{"application/json"}
	binaryType = []string{"application/octet-stream"}
)

// smallReply is a size that the kernel takes at once, so that writing it needs no deadline.
const smallReply = 2 << 10

type compressor interface {
	io.WriteCloser
	Reset(io.Writer)
}

var compressors = map[string]*sync.Pool{
	"gzip":    {New: func() any { w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed); return w }},
	"deflate": {New: func() any { w, _ := zlib.NewWriterLevel(nil, zlib.BestSpeed); return w }},
}

// preferredEncoding returns gzip, deflate or "" for an Accept-Encoding header.
func preferredEncoding(accepted string) (best string) {
	weight := 0.0
	for item := range strings.SplitSeq(accepted, ",") {
		name, parameter, _ := strings.Cut(item, ";")
		name, q := strings.ToLower(strings.TrimSpace(name)), 1.0
		if number, ok := strings.CutPrefix(strings.TrimSpace(parameter), "q="); ok {
			q, _ = strconv.ParseFloat(number, 64) // What is not a number counts as zero.
		}
		if q > weight && compressors[name] != nil {
			best, weight = name, q
		} else if q > weight && name == "identity" {
			best, weight = "", q
		}
	}
	return best
}

// reply sends JSON and the binary data after it, compressed if the client asks for that.
func (a *api) reply(w http.ResponseWriter, r *http.Request, head []byte, tail [][]byte) {
	header := w.Header()
	if header["Content-Type"] = jsonType; len(tail) > 0 {
		header["Content-Type"] = binaryType
		header.Set(headerLength, strconv.Itoa(len(head)))
	}
	if encoding := preferredEncoding(r.Header.Get("Accept-Encoding")); encoding != "" {
		var packed bytes.Buffer
		c := compressors[encoding].Get().(compressor)
		c.Reset(&packed)
		writeAll(c, head, tail)
		c.Close()
		c.Reset(nil)
		compressors[encoding].Put(c)
		header.Set("Content-Encoding", encoding)
		head, tail = packed.Bytes(), nil
	}
	size := len(head)
	for _, part := range tail {
		size += len(part)
	}
	if size > smallReply {
		header.Set("Content-Length", strconv.Itoa(size))
		defer a.limitWrite(w)()
	}
	writeAll(w, head, tail)
}

// limitWrite gives up on a client that stops reading. It returns the function that flushes and
// lifts the limit.
func (a *api) limitWrite(w http.ResponseWriter) func() {
	// Each of these fails only on a connection that is gone, which ends the request's context.
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(a.Limits.BodyTime))
	return func() {
		_ = control.Flush()
		_ = control.SetWriteDeadline(time.Time{})
	}
}

func writeAll(w io.Writer, head []byte, tail [][]byte) {
	_, _ = w.Write(head) // A client that has left needs no answer.
	for _, part := range tail {
		_, _ = w.Write(part)
	}
}
