package httpapi

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"

	"github.com/nerite-server/nerite/backend"
)

// trustedLength is how much is allocated on the word of a Content-Length.
const trustedLength = 4 << 20

func invalid(format string, args ...any) error {
	return backend.Errorf(backend.InvalidArgument, format, args...)
}

// readBody returns the decompressed body, and the buffer that holds it. The byte at index aligned
// lies on a 64-byte boundary.
func (a *api) readBody(w http.ResponseWriter, r *http.Request, aligned int) ([]byte, *backend.Buffer, error) {
	limit, tooLarge := a.Limits.RequestBytes, func() error { return a.tooLarge(r) }
	if r.ContentLength > limit {
		return nil, nil, tooLarge()
	}
	var reader io.Reader = r.Body
	if r.ContentLength < 0 {
		reader = http.MaxBytesReader(w, r.Body, limit)
	}
	if encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding != "" && encoding != "identity" {
		inflated, err := decompress(reader, encoding)
		if err != nil {
			return nil, nil, a.bodyError(r, err)
		}
		defer inflated.Close()
		reader, limit, tooLarge = inflated, a.Limits.DecompressedBytes, a.Limits.TooLargeInflated
	}

	padding := -aligned & 63
	buffer := backend.NewBuffer(padding + int(min(max(r.ContentLength, 512), trustedLength)) + 1)
	for filled := padding; ; {
		n, err := reader.Read(buffer.Bytes()[filled:])
		switch filled += n; {
		case int64(filled-padding) > limit:
			buffer.Release()
			return nil, nil, tooLarge()
		case err == io.EOF:
			return buffer.Bytes()[padding:filled], buffer, nil
		case err != nil:
			buffer.Release()
			return nil, nil, a.bodyError(r, err)
		case filled == len(buffer.Bytes()):
			most := limit
			if reader == r.Body {
				most = r.ContentLength
			}
			larger := backend.NewBuffer(padding + int(min(4*int64(filled), most)) + 1)
			copy(larger.Bytes(), buffer.Bytes())
			buffer.Release()
			buffer = larger
		}
	}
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
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return a.tooLarge(r)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return a.Limits.TooSlow()
	}
	return invalid("cannot read or decompress the request's body: %w", err)
}
