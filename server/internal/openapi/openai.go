package openapi

// openAIOperations describes the routes of package openai.
var openAIOperations = map[string]operation{
	"/v1/models":         {"The models that can be used", "", "ModelList"},
	"/v1/models/{model}": {"One of those models", "", "Model"},
}

func openAISchemas() object {
	optionalText := object{"type": []string{"string", "null"}}
	return object{
		"OpenAIError": record(object{"error": record(object{"message": text, "type": text, "param": optionalText, "code": optionalText},
			"message", "type")}, "error"),
		"Model":     record(object{"id": text, "object": text, "created": integer, "owned_by": text}, "id", "object", "created", "owned_by"),
		"ModelList": record(object{"object": text, "data": list(ref("Model"))}, "object", "data"),
	}
}
