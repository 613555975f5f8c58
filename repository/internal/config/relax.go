package config

import (
	"bytes"
	"encoding/json"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// relax rewrites the JSON of a message where the C++ library that Triton reads it with takes more
// than protojson does: one value or nested lists for a list, an enum's name in any case or its
// number in quotation marks, and a bool in quotation marks. What it cannot make out it leaves as it is.
func relax(text json.RawMessage, message protoreflect.MessageDescriptor) json.RawMessage {
	return mapMembers(text, func(key string, value json.RawMessage) json.RawMessage {
		field := message.Fields().ByTextName(key)
		if field == nil {
			field = message.Fields().ByJSONName(key)
		}
		switch {
		case field == nil || string(value) == "null":
			return value
		case field.IsMap():
			return mapMembers(value, func(_ string, entry json.RawMessage) json.RawMessage { return relaxValue(entry, field.MapValue()) })
		case field.IsList():
			return marshal(appendItems([]json.RawMessage{}, value, field))
		}
		return relaxValue(value, field)
	})
}

func appendItems(items []json.RawMessage, value json.RawMessage, field protoreflect.FieldDescriptor) []json.RawMessage {
	var list []json.RawMessage
	if json.Unmarshal(value, &list) != nil {
		return append(items, relaxValue(value, field))
	}
	for _, item := range list {
		items = appendItems(items, item, field)
	}
	return items
}

func relaxValue(value json.RawMessage, field protoreflect.FieldDescriptor) json.RawMessage {
	var word string
	switch {
	case field.Message() != nil:
		return relax(value, field.Message())
	case json.Unmarshal(value, &word) != nil || word == "":
	case field.Enum() != nil && strings.Trim(word, "0123456789") == "" && json.Valid([]byte(word)), field.Kind() == protoreflect.BoolKind && (word == "true" || word == "false"):
		return json.RawMessage(word)
	case field.Enum() != nil:
		return marshal(strings.ToUpper(word))
	}
	return value
}

func mapMembers(text json.RawMessage, change func(key string, value json.RawMessage) json.RawMessage) json.RawMessage {
	var members map[string]json.RawMessage
	if json.Unmarshal(text, &members) != nil {
		return text
	}
	for key, value := range members {
		members[key] = change(key, bytes.TrimSpace(value))
	}
	return marshal(members)
}

func marshal(value any) json.RawMessage {
	text, _ := json.Marshal(value) // It holds nothing but JSON that was read.
	return text
}
