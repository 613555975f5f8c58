package httpapi

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"

	"github.com/nerite-server/nerite/internal/budget"
)

var (
	jsonType   = []string{"application/json"}
	binaryType = []string{"application/octet-stream"}
)

// smallReply is a size that the kernel takes at once, so that writing it needs no deadline.
const smallReply = 2 << 10

// compressorMemory is about what the tables of a compressor take.
const compressorMemory = 1 << 20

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

func describeBody(w http.ResponseWriter, headSize int, hasBinary bool) {
	if w.Header()["Content-Type"] = jsonType; hasBinary {
		w.Header()["Content-Type"] = binaryType
		w.Header().Set(headerLength, strconv.Itoa(headSize))
	}
}

func sizeOf(head []byte, tail [][]byte) int {
	size := len(head)
	for _, part := range tail {
		size += len(part)
	}
	return size
}

// reply sends JSON and the binary data after it, compressed if the client asks for that.
func (a *api) reply(w http.ResponseWriter, r *http.Request, head []byte, tail [][]byte) {
	describeBody(w, len(head), len(tail) > 0)
	if encoding := preferredEncoding(r.Header.Get("Accept-Encoding")); encoding != "" {
		if size := sizeOf(head, tail); size > compressorMemory && !budget.From(r.Context()).Try(int64(size)) {
			out := a.openStreamed(w, r)
			defer out.Close()
			writeAll(out, head, tail)
			return
		}
		var packed bytes.Buffer
		out := compress(&packed, encoding)
		writeAll(out, head, tail)
		out.Close()
		w.Header().Set("Content-Encoding", encoding)
		head, tail = packed.Bytes(), nil
	}
	size := sizeOf(head, tail)
	if size <= smallReply {
		writeAll(w, head, tail)
		return
	}
	w.Header().Set("Content-Length", strconv.Itoa(size))
	out := a.pace(w, size)
	defer out.Close()
	writeAll(out, head, tail)
}

// sendEvent sends one server-sent event at once.
func (a *api) sendEvent(w http.ResponseWriter, data []byte) {
	out := a.pace(w, len(data))
	defer out.Close()
	writeAll(out, []byte("data: "), [][]byte{data, []byte("\n\n")})
}

// openStreamed returns the writer of a large body whose length is not told, and which is never held whole.
func (a *api) openStreamed(w http.ResponseWriter, r *http.Request) io.WriteCloser {
	out := a.pace(w, budget.Piece)
	encoding := preferredEncoding(r.Header.Get("Accept-Encoding"))
	if encoding == "" {
		return out
	}
	budget.From(r.Context()).Charge(compressorMemory)
	w.Header().Set("Content-Encoding", encoding)
	packer := compress(out, encoding)
	packer.after = out
	return packer
}

// A packer is a compressor on loan from its pool.
type packer struct {
	compressor
	pool *sync.Pool
	// after, unless it is nil, is closed after the compressor.
	after io.Closer
}

func compress(to io.Writer, encoding string) *packer {
	p := &packer{compressor: compressors[encoding].Get().(compressor), pool: compressors[encoding]}
	p.Reset(to)
	return p
}

func (p *packer) Close() error {
	err := p.compressor.Close()
	p.Reset(nil)
	if p.pool.Put(p.compressor); p.after != nil {
		p.after.Close()
	}
	return err
}

// A paced writes to a client within the time limit. While memory is short, it also gives up on one that has stalled.
type paced struct {
	w        http.ResponseWriter
	finish   func()
	transfer *budget.Transfer
}

func (a *api) pace(w http.ResponseWriter, size int) *paced {
	p := &paced{w: w, finish: a.limitWrite(w)}
	if memory := a.Memory.Requests; memory.WorthWatching(int64(size)) {
		// This fails only on a connection that is gone.
		p.transfer = memory.Watch(func() { _ = http.NewResponseController(w).SetWriteDeadline(time.Unix(1, 0)) })
	}
	return p
}

func (p *paced) Write(data []byte) (int, error) {
	defer p.transfer.Pause()
	for piece := range slices.Chunk(data, budget.Piece) {
		p.transfer.Expect()
		if _, err := p.w.Write(piece); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

func (p *paced) Close() error {
	p.transfer.Expect()
	err := http.NewResponseController(p.w).Flush()
	p.transfer.End()
	p.finish()
	return err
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
