package python

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/nerite-server/nerite/backend"
)

// On the wire a frame is little-endian, and every part is padded with zeros to 16 bytes, so that
// tensors can be viewed in place. worker/nerite_worker/frames.py is the other end.
//
//	header   size, id, first, count: u64   kind, flags: u16   tensors, names size, fields size: u32
//	text     the names, each after its length as u32, and then the fields in JSON
//	tensors  each a description and then its data
//
// A tensor's description is its own size: u32, type, rank: u16, data size: u64, name size,
// parameters size: u32, and then the dimensions as i64, the name and the parameters in JSON.
const (
	headerSize       = 48
	tensorHeaderSize = 24
	// maxFrameSize keeps a corrupt header from taking all memory.
	maxFrameSize = 16 << 30
)

type kind uint16

// Each side numbers its own requests and calls, and either side can start them.
const (
	kindRequest  kind = iota + 1 // Its names are the request's id, the model and the wanted outputs.
	kindResponse                 // Answers a request.
	kindIdle                     // The worker can take the next batch.
	kindCall                     // Anything but an inference: fields.Method says what.
	kindReply                    // Answers a call.
	kindCancel                   // Cancels a request.
	kindCredit                   // The reader of a request's responses has taken count bytes.
	kindLog                      // Its only name is the message, and count is the level.
	kindMeasure                  // Gives the metric id the value whose bits are count.
)

const (
	flagStart       uint16 = 1 << iota // Of a sequence.
	flagEnd                            // Of a sequence.
	flagMore                           // The next request belongs to the same batch.
	flagFinal                          // The last response.
	flagReschedule                     // The last response of this round.
	flagDirect                         // The worker awaits the answer on the work channel.
	flagStream                         // The worker accepts any number of responses.
	flagHoldsCaller                    // The instance is blocked until the answer comes.
	flagReplace                        // Sets a metric, rather than adding to it.
	flagJSON                           // The request's tensors came as JSON.
)

// Back-pressure: a response costs its size and an overhead, and each request has a window.
const (
	overhead       = 4 << 10
	responseWindow = 1 << 20
	// A model may read the streams of its calls one after another, so these run far ahead.
	callWindow = 64 << 20
)

type frame struct {
	kind  kind
	flags uint16
	id    uint64
	// For a worker's request, first and count are the ids of the requests that it serves.
	first, count uint64
	names        []string
	// fields is nil in the usual request and response, which then need no JSON.
	fields  *fields
	tensors []backend.Tensor

	// A frame that was read has a size, and holds one reference to the buffer behind its tensors.
	size   int
	buffer *backend.Buffer
}

var le = binary.LittleEndian

// A packet is encoded frames. Large tensors are retained rather than copied into it.
type packet struct {
	bytes    []byte
	external []externalData
}

// An externalData is a large tensor's data, which is written from where it is, before bytes[at].
type externalData struct {
	at     int
	data   []byte
	buffer *backend.Buffer
}

const largeTensor = 16 << 10

func padding(size int) int { return -size & 15 }

func (p *packet) pad(size int) { p.bytes = append(p.bytes, make([]byte, padding(size))...) }

// add appends a frame and returns its size.
func (p *packet) add(f *frame) int {
	start, left := len(p.bytes), 0
	p.bytes = append(p.bytes, make([]byte, headerSize)...)
	for _, name := range f.names {
		p.bytes = append(le.AppendUint32(p.bytes, uint32(len(name))), name...)
	}
	namesEnd := len(p.bytes)
	if f.fields != nil {
		p.bytes = f.fields.appendTo(p.bytes)
	}
	fieldsEnd := len(p.bytes)
	p.pad(fieldsEnd - start)
	for i := range f.tensors {
		left += p.addTensor(&f.tensors[i])
	}
	size := len(p.bytes) - start + left
	header := p.bytes[start:start]
	for _, number := range [...]uint64{uint64(size), f.id, f.first, f.count} {
		header = le.AppendUint64(header, number)
	}
	header = le.AppendUint16(le.AppendUint16(header, uint16(f.kind)), f.flags)
	for _, number := range [...]int{len(f.tensors), namesEnd - start - headerSize, fieldsEnd - namesEnd} {
		header = le.AppendUint32(header, uint32(number))
	}
	return size
}

// addTensor returns how many bytes it left out of p.bytes as external data.
func (p *packet) addTensor(t *backend.Tensor) (left int) {
	var extra []byte
	if len(t.Parameters) > 0 {
		extra = parameters(t.Parameters).appendTo(nil)
	}
	size := tensorHeaderSize + 8*len(t.Shape) + len(t.Name) + len(extra)
	b := le.AppendUint32(p.bytes, uint32(size+padding(size)))
	b = le.AppendUint16(le.AppendUint16(b, uint16(t.Type)), uint16(len(t.Shape)))
	b = le.AppendUint64(b, uint64(len(t.Data)))
	b = le.AppendUint32(le.AppendUint32(b, uint32(len(t.Name))), uint32(len(extra)))
	for _, dim := range t.Shape {
		b = le.AppendUint64(b, uint64(dim))
	}
	p.bytes = append(append(b, t.Name...), extra...)
	p.pad(size)
	if len(t.Data) < largeTensor {
		p.bytes = append(p.bytes, t.Data...)
	} else {
		t.Buffer.Retain()
		p.external = append(p.external, externalData{len(p.bytes), t.Data, t.Buffer})
		left = len(t.Data)
	}
	p.pad(len(t.Data))
	return left
}

// pieces returns what to write, in order.
func (p *packet) pieces(into [][]byte) [][]byte {
	start := 0
	for _, g := range p.external {
		into, start = append(into, p.bytes[start:g.at], g.data), g.at
	}
	if start < len(p.bytes) {
		into = append(into, p.bytes[start:])
	}
	return into
}

// reset empties the packet and releases its tensors.
func (p *packet) reset() {
	for _, g := range p.external {
		g.buffer.Release()
	}
	clear(p.external)
	p.bytes, p.external = p.bytes[:0], p.external[:0]
	if cap(p.bytes) > 1<<20 {
		p.bytes = nil
	}
}

var errMalformed = errors.New("malformed frame")

// readFrame returns the next frame, whose buffer the caller must release.
func readFrame(r *bufio.Reader) (frame, error) {
	header, err := r.Peek(headerSize)
	if err != nil {
		return frame{}, err
	}
	size := le.Uint64(header)
	if size < headerSize || size > maxFrameSize || size%16 != 0 {
		return frame{}, fmt.Errorf("%w: its size is %d bytes; the limit is %d", errMalformed, size, uint64(maxFrameSize))
	}
	buffer := backend.NewBuffer(int(size))
	var f frame
	if _, err = io.ReadFull(r, buffer.Bytes()); err == nil {
		f, err = decodeFrame(buffer)
	}
	if err != nil {
		buffer.Release()
	}
	return f, err
}

// A cursor reads bytes in order. After a read past the end it is short and returns nothing, so
// its user checks for that only once.
type cursor struct {
	rest  []byte
	short bool
}

func (c *cursor) take(size uint64) []byte {
	if c.short || size > uint64(len(c.rest)) {
		c.short = true
		return nil
	}
	taken := c.rest[:size:size]
	c.rest = c.rest[size:]
	return taken
}

func (c *cursor) number(size uint64) uint64 {
	var wide [8]byte
	copy(wide[:], c.take(size))
	return le.Uint64(wide[:])
}

func decodeFrame(buffer *backend.Buffer) (frame, error) {
	c := cursor{rest: buffer.Bytes()}
	f := frame{
		size: int(c.number(8)), id: c.number(8), first: c.number(8), count: c.number(8),
		kind: kind(c.number(2)), flags: uint16(c.number(2)), buffer: buffer,
	}
	tensors, namesSize, fieldsSize := c.number(4), c.number(4), c.number(4)
	names, text := cursor{rest: c.take(namesSize)}, c.take(fieldsSize)
	c.take(-(namesSize + fieldsSize) & 15)
	for len(names.rest) > 0 && !names.short {
		f.names = append(f.names, string(names.take(names.number(4))))
	}
	if c.short || names.short || tensors > uint64(len(c.rest)/tensorHeaderSize) {
		return frame{}, errMalformed
	}
	if len(text) > 0 {
		f.fields = new(fields)
		if err := json.Unmarshal(text, f.fields); err != nil {
			return frame{}, fmt.Errorf("%w: %w", errMalformed, err)
		}
	}
	if tensors > 0 {
		f.tensors = make([]backend.Tensor, tensors)
	}
	for i := range f.tensors {
		f.tensors[i].Buffer = buffer
		if err := decodeTensor(&c, &f.tensors[i]); err != nil {
			return frame{}, err
		}
	}
	if len(c.rest) > 0 || f.size != len(buffer.Bytes()) {
		return frame{}, errMalformed
	}
	return f, nil
}

func decodeTensor(c *cursor, t *backend.Tensor) error {
	described := cursor{rest: c.take(c.number(4) - 4)}
	t.Type = backend.DataType(described.number(2))
	rank, size := described.number(2), described.number(8)
	nameSize, extraSize := described.number(4), described.number(4)
	dims := described.take(8 * rank)
	t.Name = string(described.take(nameSize))
	extra := described.take(extraSize)
	t.Data = c.take(size)
	c.take(-size & 15)
	if c.short || described.short {
		return errMalformed
	}
	t.Shape = make([]int64, rank)
	for i := range t.Shape {
		t.Shape[i] = int64(le.Uint64(dims[8*i:]))
	}
	var err error
	if len(extra) > 0 {
		err = json.Unmarshal(extra, (*parameters)(&t.Parameters))
	}
	if err == nil {
		err = t.Check()
	}
	if err != nil {
		return fmt.Errorf("%w: tensor %q: %w", errMalformed, t.Name, err)
	}
	return nil
}
