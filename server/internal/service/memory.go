package service

import (
	"bytes"
	"errors"
	"io"
	"math"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/server/internal/auth"
)

// What a request holds besides its bytes.
const (
	// CallOverhead is for a goroutine and the records of the transport and the queue.
	CallOverhead = 8 << 10
	// InflaterOverhead is for the window and the tables of a decompressor.
	InflaterOverhead = 64 << 10
)

const (
	// controlMemory is the budget of the calls that are no inference.
	controlMemory = 8 << 20
	// ControlBytes bounds the body of one of those, before and after decompression.
	ControlBytes = 64 << 10
	// stringOverhead is what runtimes hold for each element of a BYTES tensor besides its bytes.
	stringOverhead = 64
	// ParameterOverhead is for an entry of a map, and for the map that may be made for it.
	ParameterOverhead = 256
)

// Memory has the budgets of a server. They are apart, so that a server full of inferences can still
// be probed, and controlled.
type Memory struct{ Requests, Control, Probes *budget.Budget }

// NewMemory returns the budgets for a value of --max-request-memory.
func NewMemory(limit int64) Memory {
	return Memory{
		Requests: budget.New("--max-request-memory", limit),
		Control:  budget.New("the fixed limit of metadata and control calls", controlMemory),
		Probes:   budget.New("the fixed limit of health calls", controlMemory),
	}
}

// For returns the budget of a call whose body has the size, which is negative if it is unknown.
// A load counts as a request if it may carry a model's files.
func (m *Memory) For(area auth.Area, size int64, compressed bool) *budget.Budget {
	switch {
	case area == auth.Inference, area == auth.Repository && (size < 0 || size > ControlBytes || compressed):
		return m.Requests
	case area == auth.Health:
		return m.Probes
	}
	return m.Control
}

// ErrControlTooLarge is the refusal of a body that is past ControlBytes.
var ErrControlTooLarge = backend.Errorf(backend.TooLarge,
	"the body of a health, metadata or control call may have at most %d bytes, and this one has more", ControlBytes)

// Peers returns how many connections, and how many streams, the server has memory for. Each takes
// some tens of kilobytes, which are not counted in a budget because idle ones would then fill it.
func (m *Memory) Peers() int { return int(min(max(m.Requests.Limit()>>17, 256), math.MaxInt32)) }

// HeaderBytes bounds the headers of a request, which are read before it can be admitted.
func (m *Memory) HeaderBytes() int { return int(min(max(m.Requests.Limit()>>10, 64<<10), 1<<20)) }

// Window is how much a gRPC client may send on a call before the server reads it.
func (m *Memory) Window() int64 { return min(max(m.Requests.Limit()>>9, 64<<10), 4<<20) }

// Reserve comes before a decoder allocates for the call. Small sizes are summed first, so that an
// ordinary request, which CallOverhead covers, never touches the budget here.
func (c *Call) Reserve(size int) error {
	if c.unreserved += size; c.unreserved < 2<<10 {
		return nil
	}
	size, c.unreserved = c.unreserved, 0
	return c.Permit.Reserve(int64(size))
}

// reserveStrings counts a BYTES tensor at the size that it takes once its elements are apart.
func (c *Call) reserveStrings(t *backend.Tensor) error {
	if t.Type != backend.Bytes {
		return nil
	}
	count, _ := backend.Elements(t.Shape)
	return c.Reserve(stringOverhead * int(min(count, int64(len(t.Data)/4))))
}

// SizeOf returns the bytes of the tensors.
func SizeOf(tensors []backend.Tensor) (size int64) {
	for i := range tensors {
		size += int64(len(tensors[i].Data))
	}
	return size
}

// DecodedSize is about the most that encoding/json makes of a text: its strings, as they are
// unescaped and kept, a slot for each value, and a map for each object.
func DecodedSize(text []byte) int64 {
	count := func(mark string) int64 { return int64(bytes.Count(text, []byte(mark))) }
	return 2*int64(len(text)) + 64*(count(",")+count("[")) + 384*count("{")
}

// ErrPastLimit is the error of ReadAll for a reader that has too much.
var ErrPastLimit = errors.New("the body is past its limit")

// ReadAll reads at most limit bytes into a buffer, behind so many bytes of padding. The permit
// has room for size bytes already, and more is admitted as it is needed.
func ReadAll(permit *budget.Permit, reader io.Reader, padding int, size, limit int64) ([]byte, *backend.Buffer, error) {
	const largestPiece = 1 << 20
	piece := backend.NewBuffer(padding + int(size) + 1) // With the spare byte, the end shows without a second piece.
	var full []*backend.Buffer
	defer func() {
		for _, each := range full {
			each.Release()
		}
	}()
	total, filled, admitted := int64(0), padding, size
	for {
		n, err := reader.Read(piece.Bytes()[filled:])
		switch total, filled = total+int64(n), filled+n; {
		case total > limit:
			err = ErrPastLimit
		case errors.Is(err, io.EOF) && full == nil:
			return piece.Bytes()[padding:filled], piece, nil
		case errors.Is(err, io.EOF):
			full = append(full, piece)
			whole := join(full, padding+int(total))
			permit.Return(admitted - total)
			return whole.Bytes()[padding:], whole, nil
		case err == nil && filled == len(piece.Bytes()):
			// The pieces are joined in the end, so each needs its room twice.
			next := min(2*total, largestPiece)
			if err = permit.Admit(2*(total+next)-admitted, 0); err == nil {
				full, piece, filled, admitted = append(full, piece), backend.NewBuffer(int(next)), 0, 2*(total+next)
			}
		}
		if err != nil {
			piece.Release()
			return nil, nil, err
		}
	}
}

func join(pieces []*backend.Buffer, size int) *backend.Buffer {
	whole := backend.NewBuffer(size)
	rest := whole.Bytes()
	for _, piece := range pieces {
		rest = rest[copy(rest, piece.Bytes()):]
	}
	return whole
}
