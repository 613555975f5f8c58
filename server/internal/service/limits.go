package service

import (
	"fmt"
	"math"
	"time"

	"github.com/nerite-server/nerite/backend"
)

// Limits bounds one request, and the streams of both protocols together.
type Limits struct {
	RequestBytes, DecompressedBytes, Elements int64
	JSONDepth, Rank, Tensors, Streams         int
	// BodyTime bounds the reading of a request and, over HTTP, the sending of one response or event.
	BodyTime time.Duration
}

// TooLarge is the refusal of a request that is past RequestBytes.
func (l *Limits) TooLarge() error { return tooLarge("--max-request-bytes", l.RequestBytes) }

// TooLargeInflated is the refusal of a request that is past DecompressedBytes.
func (l *Limits) TooLargeInflated() error {
	return tooLarge("--max-decompressed-bytes", l.DecompressedBytes)
}

func tooLarge(flag string, limit int64) error {
	return backend.Errorf(backend.TooLarge, "the request's body exceeds the maximum allowed input size of %d bytes, which is %s=%[1]d", limit, flag)
}

// TooSlow is the refusal of a request that is past BodyTime.
func (l *Limits) TooSlow() error {
	return backend.Errorf(backend.DeadlineExceeded, "the request's body did not arrive within --body-timeout-secs=%v", l.BodyTime.Seconds())
}

// CheckShape refuses a shape that is past the limits, before anything is allocated for it.
func (l *Limits) CheckShape(name string, shape []int64) error {
	if len(shape) > l.Rank {
		return backend.Errorf(backend.TooLarge, "input '%s' has more dimensions than --max-tensor-rank=%d", name, l.Rank)
	}
	for _, dim := range shape {
		if dim < 0 {
			return invalid("All input dimensions should be specified for input '%s', got %v; expected sizes from 0", name, shape)
		}
	}
	count, ok := backend.Elements(shape)
	if ok && count <= l.Elements {
		return nil
	}
	product, overflow := 1.0, ""
	for _, dim := range shape {
		product *= float64(dim)
	}
	if product >= math.MaxInt64 {
		overflow = fmt.Sprintf("the shape causes total element count to exceed maximum size of %d: ", math.MaxInt64)
	} else if !ok {
		overflow = fmt.Sprintf("byte size overflow for input '%s': ", name)
	}
	return backend.Errorf(backend.TooLarge, "%sinput '%s' of shape %v has more elements than --max-tensor-elements=%d", overflow, name, shape, l.Elements)
}

// CheckTensors refuses a request with too many inputs or outputs.
func (l *Limits) CheckTensors(count int) error {
	if count > l.Tensors {
		return backend.Errorf(backend.TooLarge, "the request names more inputs or outputs than --max-tensors=%d", l.Tensors)
	}
	return nil
}
