package openapi

// openAIOperations describes the routes of package openai.
var openAIOperations = map[string]operation{
	"/v1/models":           {"The models that can be used", "", "ModelList"},
	"/v1/chat/completions": {"Continue a conversation", "ChatRequest", "ChatCompletion"},
	"/v1/completions":      {"Continue a text", "CompletionRequest", "Completion"},
	"/v1/models/{model}":   {"One of those models", "", "Model"},
	"/v1/embeddings":       {"Turn texts into vectors", "EmbeddingsRequest", "Embeddings"},
	"/v1/classify":         {"Label texts or pictures", "ClassifyRequest", "Classifications"},
	"/v1/rerank":           {"Rank documents for a query, at the path of Jina and of Cohere's first version", "RerankRequest", "Ranking"},
	"/v2/rerank":           {"Rank documents for a query, at Cohere's path", "RerankRequest", "Ranking"},
	"/rerank":              {"Rank documents for a query, at TEI's path", "RerankRequest", "Ranking"},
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
