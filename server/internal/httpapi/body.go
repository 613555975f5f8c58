package httpapi

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/server/internal/service"
)

const (
	// firstPiece is the room that a body of unknown length starts with.
	firstPiece = 4 << 10
	// smallBody is a size whose unread rest net/http discards by itself.
	smallBody = 128 << 10
)

func invalid(format string, args ...any) error {
	return backend.Errorf(backend.InvalidArgument, format, args...)
}

func encodingOf(r *http.Request) string {
	if encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding != "identity" {
		return encoding
	}
	return ""
}

// readBody admits the request to its memory budget. It returns the decompressed body, and the
// buffer that holds it. The byte at index aligned lies on a 64-byte boundary.
func (a *api) readBody(w http.ResponseWriter, r *http.Request, aligned int) ([]byte, *backend.Buffer, error) {
	if r.ContentLength > a.Limits.RequestBytes {
		return nil, nil, a.tooLarge(r)
	}
	permit, encoding := budget.From(r.Context()), encodingOf(r)
	overhead, size, limit := int64(service.CallOverhead), r.ContentLength, a.Limits.RequestBytes
	if encoding != "" {
		overhead, limit = overhead+service.InflaterOverhead, a.Limits.DecompressedBytes
	}
	control := permit.Budget() != a.Memory.Requests
	if control && size > service.ControlBytes {
		return nil, nil, service.ErrControlTooLarge
	}
	control = control && limit > service.ControlBytes
	if control {
		limit = service.ControlBytes
	}
	if size < 0 || encoding != "" {
		size = max(size, firstPiece)
	}
	if err := permit.Admit(overhead+size, service.CallOverhead); err != nil {
		return nil, nil, err
	}
	var reader io.Reader = r.Body
	if r.ContentLength < 0 {
		reader = http.MaxBytesReader(w, r.Body, a.Limits.RequestBytes)
	}
	if r.ContentLength < 0 || permit.Budget().WorthWatching(size) || encoding != "" {
		// This fails only on a connection that is gone.
		transfer := permit.Budget().Watch(func() { _ = http.NewResponseController(w).SetReadDeadline(time.Unix(1, 0)) })
		defer transfer.End()
		reader = transfer.Reader(reader)
	}
	if encoding != "" {
		inflated, err := decompress(reader, encoding)
		if err != nil {
			return nil, nil, a.bodyError(r, err)
		}
		defer inflated.Close()
		reader = inflated
	}
	padding := -aligned & 63
	body, owner, err := service.ReadAll(permit, reader, padding, size, limit)
	switch past := errors.Is(err, service.ErrPastLimit); {
	case past && control:
		err = service.ErrControlTooLarge
	case past && encoding != "":
		err = a.Limits.TooLargeInflated()
	case err != nil:
		err = a.bodyError(r, err)
	}
	return body, owner, err
}

// refuse answers with an error. A client that lacks only memory may still be sending, and many read
// no answer before they have sent all, so the rest of its body is then read and thrown away.
func (a *api) refuse(w http.ResponseWriter, r *http.Request, err error) {
	if !budget.IsRefusal(err) {
		writeError(w, r, err)
		return
	}
	if errors.Is(err, budget.ErrFull) {
		w.Header().Set("Retry-After", "1")
	}
	if r.ContentLength >= 0 && r.ContentLength <= smallBody {
		writeError(w, r, err)
		return
	}
	// Each of these fails only on a connection that is gone.
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	w.Header().Set("Connection", "close")
	writeError(w, r, err)
	_ = control.Flush()
	_, _ = io.CopyN(io.Discard, r.Body, a.Limits.RequestBytes)
}

func decompress(body io.Reader, encoding string) (io.ReadCloser, error) {
	if encoding != "gzip" && encoding != "deflate" {
		return nil, errors.New("its Content-Encoding is not known; expected gzip, deflate or identity")
	}
	// Clients of Triton use the two names for either format.
	buffered := bufio.NewReader(body)
	if start, _ := buffered.Peek(2); string(start) == "\x1f\x8b" {
		return gzip.NewReader(buffered)
	}
	return zlib.NewReader(buffered)
}

// tooLarge refuses a body in Triton's phrases, which differ for JSON and for binary data.
func (a *api) tooLarge(r *http.Request) error {
	limit, size := a.Limits.RequestBytes, strconv.FormatInt(r.ContentLength, 10)
	if r.ContentLength < 0 {
		size = "more than " + strconv.FormatInt(limit, 10)
	}
	phrase := "request JSON size of " + size + " bytes exceeds the maximum allowed input size"
	if r.Header.Get(headerLength) != "" {
		phrase = "the request has a byte_size (" + size + " bytes) that exceeds the maximum allowed value"
	}
	return backend.Errorf(backend.TooLarge, "%s of %d bytes. Use --http-max-input-size to increase the limit. It is the same as --max-request-bytes=%[2]d",
		phrase, limit)
}

func (a *api) bodyError(r *http.Request, err error) error {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok || errors.Is(err, service.ErrPastLimit) {
		return a.tooLarge(r)
	}
	if budget.IsRefusal(err) {
		return err
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return a.Limits.TooSlow()
	}
	return invalid("cannot read or decompress the request's body: %w", err)
}
