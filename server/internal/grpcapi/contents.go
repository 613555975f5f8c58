package grpcapi

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/nerite-server/nerite/backend"
	pb "github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/server/internal/service"
)

func invalid(format string, args ...any) error {
	return backend.Errorf(backend.InvalidArgument, format, args...)
}

// contentsSize returns what an InferTensorContents takes beyond its size on the wire, as a tensor
// and on the way there. A number of one byte may become eight, and an empty string a slice.
func (r *request) contentsSize(message []byte) (kept, scratch int) {
	const fp32, fp64, text = 6, 7, 8
	for f := (field{}); r.next(&message, &f); {
		switch {
		case f.tag == bytesField(text):
			kept, scratch = kept+2, scratch+64+len(f.bytes)
		case f.tag&7 != uint64(protowire.BytesType): // One number of a list that grows as it is read.
			kept, scratch = kept+8, scratch+8
		case f.tag != bytesField(fp32) && f.tag != bytesField(fp64):
			count := 0
			for _, b := range f.bytes {
				count += int(^b >> 7) // The last byte of each number lacks the high bit.
			}
			kept += max(8*count-len(f.bytes), 0)
		}
	}
	return kept, scratch
}

// fillInputs gives each input its raw or typed contents. One in shared memory has neither.
func (r *request) fillInputs() error {
	used := 0
	for i := range r.Inputs {
		t, typed := &r.Inputs[i], r.typed[i]
		switch {
		case len(r.raw) > 0 && typed != nil && proto.Size(typed) > 0:
			return invalid("contents field must not be specified when using raw_input_contents, as it is for '%s' for model '%s'", t.Name, r.Model)
		case typed != nil && len(r.raw) == 0:
			if err := fillTyped(t, typed); err != nil {
				return err
			}
		case len(r.raw) == 0 || service.InSharedMemory(t.Parameters):
		case used == len(r.raw):
			return invalid("input '%s' has no data: there are %d inputs but %d raw_input_contents", t.Name, len(r.Inputs), len(r.raw))
		default:
			t.Buffer, t.Data = r.raw[used], r.raw[used].Bytes()
			t.Buffer.Retain()
			used++
		}
	}
	if used < len(r.raw) {
		return invalid("there are %d raw_input_contents, but %d inputs to take them", len(r.raw), used)
	}
	return nil
}

// fillTyped leaves it to the validation of the tensor's size to notice missing elements.
func fillTyped(t *backend.Tensor, c *pb.InferTensorContents) (err error) {
	field := ""
	switch t.Type {
	case backend.Bool:
		t.Data, field = bytesOf(c.GetBoolContents()), "bool"
	case backend.Int8:
		t.Data, err = narrow[int8](t, c.GetIntContents())
		field = "int"
	case backend.Int16:
		t.Data, err = narrow[int16](t, c.GetIntContents())
		field = "int"
	case backend.Int32:
		t.Data, field = bytesOf(c.GetIntContents()), "int"
	case backend.Int64:
		t.Data, field = bytesOf(c.GetInt64Contents()), "int64"
	case backend.Uint8:
		t.Data, err = narrow[uint8](t, c.GetUintContents())
		field = "uint"
	case backend.Uint16:
		t.Data, err = narrow[uint16](t, c.GetUintContents())
		field = "uint"
	case backend.Uint32:
		t.Data, field = bytesOf(c.GetUintContents()), "uint"
	case backend.Uint64:
		t.Data, field = bytesOf(c.GetUint64Contents()), "uint64"
	case backend.FP32:
		t.Data, field = bytesOf(c.GetFp32Contents()), "fp32"
	case backend.FP64:
		t.Data, field = bytesOf(c.GetFp64Contents()), "fp64"
	case backend.Bytes:
		t.Data, field = backend.NewStrings("", nil, c.GetBytesContents()).Data, "bytes"
	default:
		field = "raw_input"
	}
	for set := range c.ProtoReflect().Range {
		if string(set.Name()) != field+"_contents" {
			return invalid("input '%s' is %v but has %s; expected %s_contents", t.Name, t.Type, set.Name(), field)
		}
	}
	return err
}

func bytesOf[T backend.Element](values []T) []byte { return backend.NewTensor("", nil, values).Data }

func narrow[To int8 | int16 | uint8 | uint16, From int32 | uint32](t *backend.Tensor, wide []From) ([]byte, error) {
	values := make([]To, len(wide))
	for i, value := range wide {
		if values[i] = To(value); From(values[i]) != value {
			return nil, invalid("element %d of input '%s' is %d, which is out of the range of %v", i, t.Name, value, t.Type)
		}
	}
	return bytesOf(values), nil
}
