package openapi

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/nerite-server/nerite/internal/example"
	pb "github.com/nerite-server/nerite/proto/inference"
)

// These are shared, and never changed.
var (
	text    = object{"type": "string"}
	integer = object{"type": "integer"}
	number  = object{"type": "number"}
	boolean = object{"type": "boolean"}
	scalars = object{"type": "object", "additionalProperties": object{"type": []string{"string", "number", "boolean"}}}
)

func ref(name string) object {
	if name == "" {
		return nil
	}
	return object{"$ref": "#/components/schemas/" + name}
}

func list(items object) object { return object{"type": "array", "items": items} }

func record(properties object, required ...string) object {
	return object{"type": "object", "properties": properties, "required": append([]string{}, required...)}
}

func tensor(name, datatype, shape, element object) object {
	data := list(object{"anyOf": []object{element, {"type": "array"}}})
	data["description"] = "The elements in row-major order, flat or nested. It is absent for binary data and shared memory."
	return record(object{"name": name, "datatype": datatype, "shape": shape, "data": data, "parameters": scalars}, "name", "datatype", "shape")
}

func inferRequest(inputs, outputName object) object {
	outputs := list(record(object{"name": outputName, "parameters": scalars}, "name"))
	return record(object{"id": text, "parameters": scalars, "inputs": inputs, "outputs": outputs}, "inputs")
}

func response(fields object) object {
	maps.Copy(fields, object{"model_name": text, "model_version": text, "id": text, "parameters": scalars})
	return record(fields, "model_name")
}

func sharedSchemas() object {
	tensors := list(ref("Tensor"))
	schemas := object{
		"Error":            record(object{"error": text}, "error"),
		"Tensor":           tensor(text, text, list(integer), object{}),
		"InferRequest":     inferRequest(tensors, text),
		"InferResponse":    response(object{"outputs": tensors}),
		"GenerateRequest":  record(object{"id": text, "parameters": object{"type": "object"}}),
		"GenerateResponse": response(object{}),
		"Live":             record(object{"live": boolean}, "live"),
		"Ready":            record(object{"name": text, "ready": boolean}, "ready"),
		"IndexRequest":     record(object{"ready": boolean}),
		"Index":            list(record(object{"name": text, "version": text, "state": text, "reason": text}, "name")),
		"RepositoryRequest": record(object{"parameters": object{"type": "object",
			"description": `To load: "config" with JSON in a string, and "file:PATH" with base64. To unload: "unload_dependents".`}}),
		"Settings": object{"type": "object"},
		"Region":   record(object{"name": text, "key": text, "offset": integer, "byte_size": integer}, "key", "byte_size"),
		"Regions":  list(ref("Region")),
	}
	for _, message := range []proto.Message{&pb.ServerMetadataResponse{}, &pb.ModelMetadataResponse{}, &pb.ModelConfig{}, &pb.ModelStatisticsResponse{}} {
		addMessage(schemas, message.ProtoReflect().Descriptor())
	}
	return schemas
}

// addMessage describes a message as package tritonjson writes it, and returns a reference to that.
func addMessage(schemas object, message protoreflect.MessageDescriptor) object {
	name, properties := strings.TrimPrefix(string(message.FullName()), "inference."), object{}
	if schemas[name] != nil {
		return ref(name)
	}
	schemas[name] = record(properties)
	for i := range message.Fields().Len() {
		switch field := message.Fields().Get(i); {
		case field.IsMap():
			properties[string(field.Name())] = object{"type": "object", "additionalProperties": fieldSchema(schemas, field.MapValue())}
		case field.IsList():
			properties[string(field.Name())] = list(fieldSchema(schemas, field))
		default:
			properties[string(field.Name())] = fieldSchema(schemas, field)
		}
	}
	return ref(name)
}

func fieldSchema(schemas object, field protoreflect.FieldDescriptor) object {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return addMessage(schemas, field.Message())
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.EnumKind:
		return text
	case protoreflect.BoolKind:
		return boolean
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		return number
	}
	return integer
}

type metadata = pb.ModelMetadataResponse_TensorMetadata

// calls returns the routes that suit the model. One that declares no input has only the general ones.
func (m Model) calls() []string {
	switch {
	case len(m.Metadata.GetInputs()) == 0:
		return nil
	case m.Config.GetModelTransactionPolicy().GetDecoupled():
		return []string{"generate_stream"}
	}
	return []string{"infer", "generate"}
}

func (m Model) schemas(call string) (request, answer object, sample any) {
	body, fits := example.Request(m.Config, 64)
	if call == "infer" {
		if fits {
			sample = body
		}
		inputs, _ := m.tensors(m.Metadata.GetInputs())
		outputs, names := m.tensors(m.Metadata.GetOutputs())
		for _, name := range m.required() {
			present := object{"contains": record(object{"name": object{"const": name}})}
			all, _ := inputs["allOf"].([]object)
			inputs["allOf"] = append(all, present)
		}
		return inferRequest(inputs, names), response(object{"outputs": outputs}), sample
	}
	if fits {
		values := object{}
		maps.Copy(values, body.Parameters)
		for _, input := range body.Inputs {
			values[input.Name] = input.Data
		}
		sample = values
	}
	return record(fields(m.Metadata.GetInputs()), m.required()...), response(fields(m.Metadata.GetOutputs())), sample
}

func (m Model) required() (names []string) {
	for _, input := range m.Config.GetInput() {
		if !input.GetOptional() {
			names = append(names, input.GetName())
		}
	}
	return names
}

// tensors returns the schemas of a list of these tensors, and of one of their names.
func (m Model) tensors(declared []*metadata) (tensors, name object) {
	if len(declared) == 0 {
		return list(ref("Tensor")), text
	}
	var choices []object
	var names []string
	for _, t := range declared {
		shape := object{"type": "array", "minItems": len(t.GetShape()), "maxItems": len(t.GetShape())}
		sizes := make([]object, len(t.GetShape()))
		for i, size := range t.GetShape() {
			switch shape["prefixItems"] = sizes; {
			case i == 0 && m.Config.GetMaxBatchSize() > 0:
				sizes[i] = object{"type": "integer", "minimum": 1, "maximum": m.Config.GetMaxBatchSize()}
			case size < 0:
				sizes[i] = object{"type": "integer", "minimum": 0}
			default:
				sizes[i] = object{"const": size}
			}
		}
		names = append(names, t.GetName())
		choices = append(choices, tensor(object{"const": t.GetName()}, object{"const": t.GetDatatype()}, shape, element(t)))
	}
	return list(object{"oneOf": choices}), object{"enum": names}
}

func fields(declared []*metadata) object {
	properties := object{}
	for _, t := range declared {
		properties[t.GetName()] = object{"anyOf": []object{element(t), list(element(t))}}
	}
	return properties
}

func element(t *metadata) object {
	switch kind := t.GetDatatype(); {
	case kind == "BYTES":
		return text
	case kind == "BOOL":
		return boolean
	case slices.Contains([]string{"FP16", "BF16", "FP32", "FP64"}, kind):
		return number
	}
	return integer
}
