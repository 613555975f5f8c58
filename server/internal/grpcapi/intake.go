package grpcapi

import (
	"encoding/binary"
	"errors"
	"io"
	"math"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/server/internal/auth"
	"github.com/nerite-server/nerite/server/internal/service"
)

const (
	// messageOverhead is what a request on a stream holds besides its bytes. It has no goroutine.
	messageOverhead = 3 << 10
	// identityBytes is how much of a refused message is searched for its model and its id.
	identityBytes = 1 << 10
)

// A messageHead is a flag for compression, and the size.
type messageHead [5]byte

// An intake reads one message under a permit.
type intake struct {
	server *Server
	wire   wire
	area   auth.Area
	permit *budget.Permit

	head     messageHead
	left     int64 // What has yet to be read from the wire.
	transfer *budget.Transfer
	// These serve a message that is read as a stream of bytes. plain is nil until then.
	piece *mem.Reader
	plain io.Reader
	start []byte
}

func (in *intake) release() { in.permit.Release() }

// receiveOnly reads the message of a call that has exactly one.
func (in *intake) receiveOnly(into any) error {
	// The call exists already. It waits at the door only once its size is known, if it can.
	if !in.permit.Budget().Overdrawn() {
		in.permit.Charge(service.CallOverhead)
	} else if err := in.permit.Admit(service.CallOverhead, in.server.endpoint.Memory.Window()); err != nil {
		return err
	}
	return in.inTime(func() error {
		in.expect(0)
		err := in.wire.ReadMessageHeader(in.head[:])
		if errors.Is(err, io.EOF) {
			return backend.Errorf(backend.Internal, "the call has no request message; expected one")
		}
		if err == nil {
			err = in.receiveBody(into, 0, 0)
		}
		if err != nil {
			return err
		}
		in.expect(0)
		if err = in.wire.ReadMessageHeader(in.head[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = backend.Errorf(backend.Internal, "the call has several request messages; expected one")
		}
		return err
	})
}

// receiveNext reads a message of a stream. An inference request that finds no memory is passed over
// and gets the refusal as its answer, so that the stream goes on.
func (in *intake) receiveNext(into any) error {
	if err := in.wire.ReadMessageHeader(in.head[:]); err != nil { // A stream may idle between messages.
		return err
	}
	return in.inTime(func() error {
		err := in.receiveBody(into, messageOverhead, in.server.endpoint.Memory.Window())
		if r, ok := into.(*request); ok && budget.IsRefusal(err) {
			in.permit.Return(in.permit.Held())
			r.fail(err)
			err = in.skip()
			r.parse(in.start)
		}
		return err
	})
}

func (in *intake) inTime(read func() error) error {
	err := in.server.inTime(in.wire, read)
	in.transfer.End()
	if in.piece != nil {
		in.piece.Close()
	}
	if closer, ok := in.plain.(io.Closer); ok {
		closer.Close()
	}
	return in.transfer.Explain(err)
}

// expect comes before each wait for the client, of whom so much is still to come.
func (in *intake) expect(size int64) {
	if memory, w := in.permit.Budget(), in.wire; in.transfer == nil && memory.WorthWatching(size) {
		in.transfer = memory.Watch(func() { go endCall(w, memory.Stalled()) })
	}
	in.transfer.Expect()
}

// receiveBody admits the message, with the overhead. Behind it, the transport may hold so much more.
func (in *intake) receiveBody(into any, overhead, behind int64) error {
	endpoint := in.server.endpoint
	size, compressed := int64(binary.BigEndian.Uint32(in.head[1:])), in.head[0] != 0
	in.left = size
	in.transfer.Pause()
	if memory := endpoint.Memory.For(in.area, size, compressed); memory != in.permit.Budget() {
		in.permit.Release()
		in.permit = memory.NewPermit(in.permit.Context)
	}
	switch {
	case size > endpoint.Limits.RequestBytes:
		return endpoint.Limits.TooLarge()
	case size > math.MaxInt32:
		return backend.Errorf(backend.TooLarge, "the message has %d bytes; protobuf allows less than 2 GiB", size)
	case size > service.ControlBytes && in.permit.Budget() != endpoint.Memory.Requests:
		return service.ErrControlTooLarge
	}
	buffered := min(size+behind, endpoint.Memory.Window())
	if compressed {
		return in.receiveCompressed(into, overhead, buffered)
	}
	// The transport's buffers and the decoded request exist side by side for a moment.
	if err := in.permit.Admit(overhead+2*size, buffered); err != nil {
		return err
	}
	defer in.permit.Return(size)
	data, err := in.readPiece()
	for err == nil && in.left > 0 {
		var piece mem.BufferSlice
		piece, err = in.readPiece()
		data = append(data, piece...)
	}
	defer data.Free()
	if err != nil {
		return err
	}
	return in.unmarshal(data, into)
}

func (in *intake) readPiece() (mem.BufferSlice, error) {
	in.expect(in.left)
	size := min(in.left, budget.Piece)
	data, err := in.wire.Read(int(size))
	in.transfer.Pause()
	if in.left -= size; errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = backend.Errorf(backend.Internal, "the call ended within a message of %d bytes", binary.BigEndian.Uint32(in.head[1:]))
	}
	return data, err
}

func (in *intake) unmarshal(data mem.BufferSlice, into any) error {
	if _, own := into.(*request); !own {
		if err := in.permit.Reserve(stockSize(data, in.area)); err != nil {
			return err
		}
	}
	if err := in.server.codec.Unmarshal(data, into); err != nil {
		return backend.Errorf(backend.Internal, "the request message is not valid: %w", err)
	}
	return nil
}

// stockSize is about the most that the stock decoder adds to a message's size. A small one may be
// all empty fields. A large one is a load, whose fields are counted, since it is mostly files.
func stockSize(data mem.BufferSlice, area auth.Area) int64 {
	size := int64(data.Len())
	if area != auth.Repository || size <= service.ControlBytes {
		return 32 * size
	}
	reader := data.Reader()
	defer reader.Close()
	for reader.Remaining() > 0 {
		tag, _ := binary.ReadUvarint(reader)
		length, err := binary.ReadUvarint(reader)
		if err != nil || tag&7 != bytesField(0) || length > uint64(reader.Remaining()) {
			return size + 32*int64(reader.Remaining())
		}
		_, _ = reader.Discard(int(length)) // The bytes are there.
		size += service.ParameterOverhead
	}
	return size
}

func (in *intake) receiveCompressed(into any, overhead, buffered int64) error {
	endpoint := in.server.endpoint
	size, limit, tooLarge := in.left, endpoint.Limits.DecompressedBytes, endpoint.Limits.TooLargeInflated()
	if in.permit.Budget() != endpoint.Memory.Requests && limit > service.ControlBytes {
		limit, tooLarge = service.ControlBytes, service.ErrControlTooLarge
	}
	inflater := service.InflaterOverhead + min(size, budget.Piece)
	if err := in.permit.Admit(overhead+inflater+size, buffered); err != nil {
		return err
	}
	if err := in.open(); err != nil {
		return err
	}
	before := in.permit.Held() - size
	body, owner, err := service.ReadAll(in.permit, plainBytes{in}, 0, size, limit)
	defer owner.Release()
	defer in.permit.Return(inflater + in.permit.Held() - before)
	switch {
	case errors.Is(err, service.ErrPastLimit):
		return tooLarge
	case budget.IsRefusal(err):
		return err
	case err != nil:
		return backend.Errorf(backend.Internal, "cannot decompress the request message: %w", err)
	}
	if err := in.skip(); err != nil { // Something may follow the compressed data.
		return err
	}
	if err := in.permit.Reserve(int64(len(body))); err != nil {
		return err
	}
	return in.unmarshal(mem.BufferSlice{mem.SliceBuffer(body)}, into)
}

// open prepares to read the message through plainBytes.
func (in *intake) open() error {
	if in.head[0] == 0 {
		in.plain = wireBytes{in}
		return nil
	}
	name := in.wire.RecvCompress()
	compressor := encoding.GetCompressor(name)
	if in.head[0] != 1 || compressor == nil {
		return backend.Errorf(backend.Internal,
			"the message has the compressed flag %d and the grpc-encoding %.40q; expected 0, or 1 with gzip or deflate", in.head[0], name)
	}
	plain, err := compressor.Decompress(wireBytes{in})
	if err != nil {
		return backend.Errorf(backend.Internal, "cannot decompress the request message: %w", err)
	}
	in.plain = plain
	return nil
}

// skip passes over the rest of the message, and keeps only its start.
func (in *intake) skip() error {
	if in.plain == nil && in.left > 0 {
		if err := in.open(); err != nil {
			return err
		}
		_, _ = io.CopyN(io.Discard, plainBytes{in}, identityBytes) // The message may be shorter.
	}
	for in.left > 0 {
		piece, err := in.readPiece()
		if piece.Free(); err != nil {
			return err
		}
	}
	return nil
}

// wireBytes reads the message as it was sent.
type wireBytes struct{ *intake }

func (w wireBytes) Read(into []byte) (int, error) {
	if w.piece == nil {
		w.piece = new(mem.Reader)
	}
	if w.piece.Remaining() == 0 && w.left > 0 {
		data, err := w.readPiece()
		if err != nil {
			return 0, err
		}
		w.piece.Reset(data)
		data.Free()
	}
	return w.piece.Read(into)
}

// plainBytes reads the message decompressed, and keeps its start.
type plainBytes struct{ *intake }

func (p plainBytes) Read(into []byte) (int, error) {
	n, err := p.plain.Read(into)
	p.start = append(p.start, into[:min(n, identityBytes-len(p.start))]...)
	return n, err
}
