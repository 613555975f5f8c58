// Package tritonjson writes protobuf messages as Triton's HTTP endpoints do. That is not
// protojson: keys are snake_case, 64-bit integers are numbers, default scalars and empty lists
// are present, and unset messages are absent.
package tritonjson

import (
	"encoding/json"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Marshal returns the message as JSON. protojson reads it back.
func Marshal(message proto.Message) ([]byte, error) {
	return json.Marshal(object(message.ProtoReflect()))
}

func object(message protoreflect.Message) map[string]any {
	result := map[string]any{}
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); !field.HasPresence() || message.Has(field) {
			result[string(field.Name())] = member(field, message.Get(field))
		}
	}
	return result
}

func member(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	switch {
	case field.IsMap():
		entries := map[string]any{}
		for key, entry := range value.Map().Range {
			entries[key.String()] = single(field.MapValue(), entry)
		}
		return entries
	case field.IsList():
		items := make([]any, value.List().Len())
		for i := range items {
			items[i] = single(field, value.List().Get(i))
		}
		return items
	}
	return single(field, value)
}

func single(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	if field.Message() != nil {
		return object(value.Message())
	}
	if field.Enum() != nil {
		if known := field.Enum().Values().ByNumber(value.Enum()); known != nil {
			return known.Name()
		}
	}
	return value.Interface()
}
