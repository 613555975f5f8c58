package grpcapi

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"unicode/utf8"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/nerite-server/nerite/backend"
	pb "github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/server/internal/service"
)

// A request is a ModelInferRequest, decoded straight into a call. Raw contents are copied once,
// from the transport's buffers into aligned, pooled ones.
type request struct {
	service.Call
	limits *service.Limits
	// err is a mistake in the message. The rest is still read, so that the answer can name the id.
	err error

	raw   []*backend.Buffer
	typed map[int]*pb.InferTensorContents
	// scratch is the part of the permit that is needed only while decoding.
	scratch int64
	refused bool
}

const rawInputContents = 7

var errMalformed = backend.Errorf(backend.InvalidArgument, "the message is not a valid ModelInferRequest")

func (r *request) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

func (r *request) decode(data mem.BufferSlice) {
	if len(data) == 1 {
		r.parse(data[0].ReadOnlyData())
	} else {
		r.parse(r.siftRaw(data))
	}
	if r.err == nil {
		r.fail(r.fillInputs())
	}
	for _, buffer := range r.raw {
		buffer.Release()
	}
	r.Permit.Return(r.scratch)
	r.raw, r.typed = nil, nil
}

// reserve reports whether the decoder may allocate so much. After one refusal it may not go on.
func (r *request) reserve(size int) bool {
	if !r.refused {
		err := r.Reserve(size)
		r.refused = err != nil
		r.fail(err)
	}
	return !r.refused
}

// siftRaw takes the raw contents out of a message that came in pieces, and returns the rest.
func (r *request) siftRaw(data mem.BufferSlice) (rest []byte) {
	reader := data.Reader()
	defer reader.Close()
	for reader.Remaining() > 0 {
		tag, err := binary.ReadUvarint(reader)
		if err != nil || protowire.Type(tag&7) != protowire.BytesType {
			// No known field is of another type, so the slow way will do.
			tail, _ := io.ReadAll(reader)
			if err != nil {
				r.fail(errMalformed)
			}
			return append(protowire.AppendVarint(rest, tag), tail...)
		}
		size, err := binary.ReadUvarint(reader)
		if err != nil || size > uint64(reader.Remaining()) {
			r.fail(errMalformed)
			return rest
		}
		var target []byte
		if tag>>3 == rawInputContents {
			if target = r.addRaw(int(size)); r.err != nil {
				return rest
			}
		} else {
			rest = append(protowire.AppendVarint(protowire.AppendVarint(rest, tag), size), make([]byte, size)...)
			target = rest[len(rest)-int(size):]
		}
		_, _ = io.ReadFull(reader, target) // The bytes are there.
	}
	return rest
}

func (r *request) addRaw(size int) []byte {
	if r.fail(r.limits.CheckTensors(len(r.raw) + 1)); r.err != nil {
		return nil
	}
	r.raw = append(r.raw, backend.NewBuffer(size))
	return r.raw[len(r.raw)-1].Bytes()
}

// A field is one field of a message. A value of another wire type than the schema's is skipped,
// as protobuf does.
type field struct {
	tag    uint64
	number uint64 // A varint or a fixed64.
	bytes  []byte
}

func bytesField(number uint64) uint64  { return number<<3 | uint64(protowire.BytesType) }
func varintField(number uint64) uint64 { return number << 3 }

// next reads a field and advances the message. It reports false at the end or after a fault.
func (r *request) next(message *[]byte, f *field) bool {
	if len(*message) == 0 {
		return false
	}
	number, kind, n := protowire.ConsumeTag(*message)
	if n >= 0 && number <= protowire.MaxValidNumber {
		*message, f.tag = (*message)[n:], protowire.EncodeTag(number, kind)
		switch kind {
		case protowire.BytesType:
			f.bytes, n = protowire.ConsumeBytes(*message)
		case protowire.VarintType:
			f.number, n = protowire.ConsumeVarint(*message)
		case protowire.Fixed64Type:
			f.number, n = protowire.ConsumeFixed64(*message)
		default:
			n = protowire.ConsumeFieldValue(number, kind, *message)
		}
		if n >= 0 {
			*message = (*message)[n:]
			return true
		}
	}
	r.fail(errMalformed)
	return false
}

func (r *request) text(data []byte) string {
	if !utf8.Valid(data) {
		r.fail(backend.Errorf(backend.InvalidArgument, "the text %.40q in the request is not UTF-8", data))
		return ""
	}
	if !r.reserve(len(data)) {
		return ""
	}
	return string(data)
}

func (r *request) parse(message []byte) {
	for f := (field{}); r.next(&message, &f); {
		switch f.tag {
		case bytesField(1):
			r.Model = r.text(f.bytes)
		case bytesField(2):
			r.Version = r.text(f.bytes)
		case bytesField(3):
			r.ID = r.text(f.bytes)
		case bytesField(4):
			r.parameter(f.bytes, &r.Parameters)
		case bytesField(5):
			if r.fail(r.limits.CheckTensors(len(r.Inputs) + 1)); r.err == nil {
				r.input(f.bytes)
			}
		case bytesField(6):
			if r.fail(r.limits.CheckTensors(len(r.Outputs) + 1)); r.err == nil {
				r.output(f.bytes)
			}
		case bytesField(rawInputContents):
			copy(r.addRaw(len(f.bytes)), f.bytes)
		}
	}
}

func (r *request) input(message []byte) {
	t := backend.Tensor{Shape: make([]int64, 0, 4)}
	var datatype string
	for f := (field{}); r.next(&message, &f) && len(t.Shape) <= r.limits.Rank; {
		switch f.tag {
		case bytesField(1):
			t.Name = r.text(f.bytes)
		case bytesField(2):
			datatype = r.text(f.bytes)
		case varintField(3):
			t.Shape = append(t.Shape, int64(f.number))
		case bytesField(3):
			for packed := f.bytes; len(packed) > 0 && len(t.Shape) <= r.limits.Rank; {
				dim, n := protowire.ConsumeVarint(packed)
				if n < 0 {
					r.fail(errMalformed)
					return
				}
				t.Shape, packed = append(t.Shape, int64(dim)), packed[n:]
			}
		case bytesField(4):
			r.parameter(f.bytes, &t.Parameters)
		case bytesField(5):
			r.contents(f.bytes)
		}
	}
	var err error
	t.Type, err = service.ParseDataType(t.Name, datatype)
	r.fail(errors.Join(r.limits.CheckShape(t.Name, t.Shape), err))
	r.reserve(service.ParameterOverhead)
	r.Inputs = append(r.Inputs, t)
}

func (r *request) contents(message []byte) {
	kept, scratch := r.contentsSize(message)
	if !r.reserve(kept + scratch) {
		return
	}
	if r.scratch += int64(scratch); r.typed == nil {
		r.typed = map[int]*pb.InferTensorContents{}
	}
	index := len(r.Inputs)
	if r.typed[index] == nil {
		r.typed[index] = &pb.InferTensorContents{}
	}
	if (proto.UnmarshalOptions{Merge: true, DiscardUnknown: true}).Unmarshal(message, r.typed[index]) != nil {
		r.fail(errMalformed)
	}
}

func (r *request) output(message []byte) {
	var name string
	var parameters backend.Parameters
	for f := (field{}); r.next(&message, &f); {
		switch f.tag {
		case bytesField(1):
			name = r.text(f.bytes)
		case bytesField(2):
			r.parameter(f.bytes, &parameters)
		}
	}
	if r.reserve(service.ParameterOverhead) {
		r.Want(name, parameters)
	}
}

// parameter reads one entry of a map of InferParameter. One without a value is left out.
func (r *request) parameter(entry []byte, into *backend.Parameters) {
	var key string
	var value any
	for f := (field{}); r.next(&entry, &f); {
		switch f.tag {
		case bytesField(1):
			key = r.text(f.bytes)
		case bytesField(2):
			for choice := (field{}); r.next(&f.bytes, &choice); {
				switch choice.tag {
				case varintField(1):
					value = choice.number != 0
				case varintField(2):
					value = int64(choice.number)
				case bytesField(3):
					value = r.text(choice.bytes)
				case protowire.EncodeTag(4, protowire.Fixed64Type):
					value = math.Float64frombits(choice.number)
				case varintField(5):
					value = choice.number
				}
			}
		}
	}
	if !r.reserve(service.ParameterOverhead) {
		return
	}
	if *into == nil {
		*into = backend.Parameters{}
	}
	if (*into)[key] = value; value == nil {
		delete(*into, key)
	}
}
