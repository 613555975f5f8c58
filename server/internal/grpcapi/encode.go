package grpcapi

import (
	"fmt"
	"math"
	"slices"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/server/internal/service"
)

// zeroCopyFrom is the size from which an output's bytes go to the transport without a copy.
const zeroCopyFrom = 8 << 10

// encoded is a message that is ready for the wire.
type encoded mem.BufferSlice

func appendText(b []byte, number protowire.Number, text string) []byte {
	if text == "" {
		return b
	}
	return protowire.AppendString(protowire.AppendTag(b, number, protowire.BytesType), text)
}

// open starts an embedded message, and closeAt puts its length before it.
func open(b []byte, number protowire.Number) (_ []byte, start int) {
	b = append(protowire.AppendTag(b, number, protowire.BytesType), 0)
	return b, len(b)
}

// closeAt counts extra bytes that will follow b.
func closeAt(b []byte, start, extra int) []byte {
	var scratch [10]byte
	return slices.Replace(b, start-1, start, protowire.AppendVarint(scratch[:0], uint64(len(b)-start+extra))...)
}

func appendParameter(b []byte, key string, value any) []byte {
	b, entry := open(b, 4)
	b, choice := open(appendText(b, 1, service.ValidText(key)), 2)
	switch value := value.(type) {
	case bool:
		b = protowire.AppendVarint(append(b, byte(varintField(1))), protowire.EncodeBool(value))
	case int64:
		b = protowire.AppendVarint(append(b, byte(varintField(2))), uint64(value))
	case float64:
		b = protowire.AppendFixed64(protowire.AppendTag(b, 4, protowire.Fixed64Type), math.Float64bits(value))
	case uint64:
		b = protowire.AppendVarint(append(b, byte(varintField(5))), value)
	default:
		b = protowire.AppendString(append(b, byte(bytesField(3))), service.ValidText(fmt.Sprint(value)))
	}
	return closeAt(closeAt(b, choice, 0), entry, 0)
}

// appendHead writes a ModelInferResponse up to its raw contents.
func appendHead(b []byte, c *service.Call, response *backend.Response) []byte {
	b = appendText(appendText(appendText(b, 1, c.Model), 2, c.Version), 3, c.ID)
	for key, value := range response.Parameters {
		b = appendParameter(b, key, value)
	}
	for i := range response.Outputs {
		t := &response.Outputs[i]
		var tensor, shape int
		b, tensor = open(b, 5)
		b, shape = open(appendText(appendText(b, 1, t.Name), 2, t.Type.String()), 3)
		for _, dim := range t.Shape {
			b = protowire.AppendVarint(b, uint64(dim))
		}
		b = closeAt(b, shape, 0)
		for key, value := range t.Parameters {
			b = appendParameter(b, key, value)
		}
		b = closeAt(b, tensor, 0)
	}
	return b
}

// encode returns a ModelInferResponse or, for a stream, a ModelStreamInferResponse. It takes its
// own hold on the bytes that it does not copy. A large message comes with a lease, which counts it.
func encode(c *service.Call, response *backend.Response, stream bool) (encoded, *lease) {
	room, contents := 96+len(c.Model)+len(c.ID), 0
	for i := range response.Outputs {
		size := len(response.Outputs[i].Data)
		contents += 1 + protowire.SizeBytes(size)
		if room += 48; size < zeroCopyFrom {
			room += size
		}
	}
	b := make([]byte, 0, room)
	if stream {
		if response.Err != nil {
			b = appendText(b, 1, service.Message(response.Err))
		}
		var inner int
		b, inner = open(b, 2)
		b = closeAt(appendParameter(appendHead(b, c, response), "triton_final_response", response.Final), inner, contents)
	} else {
		b = appendHead(b, c, response)
	}
	var parts [][]byte
	var owners []*backend.Buffer
	for i := range response.Outputs {
		t := &response.Outputs[i]
		b = protowire.AppendVarint(protowire.AppendTag(b, 6, protowire.BytesType), uint64(len(t.Data)))
		if len(t.Data) < zeroCopyFrom {
			b = append(b, t.Data...)
		} else {
			parts, owners, b = append(parts, b, t.Data), append(owners, t.Buffer), b[len(b):]
		}
	}
	if parts == nil && len(b) < zeroCopyFrom {
		return encoded{mem.SliceBuffer(b)}, nil
	}
	return newLease(append(parts, b), owners, c.Permit)
}
