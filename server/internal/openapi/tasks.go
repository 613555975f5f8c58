package openapi

import "maps"

func either(schemas ...object) object { return object{"anyOf": schemas} }

func choice(values ...any) object { return object{"enum": values} }

// taskRequest adds the fields that every task takes.
func taskRequest(fields object, required ...string) object {
	maps.Copy(fields, object{
		"model": text, "truncate": choice(true, false, "END", "START", "NONE"), "truncation": boolean,
		"truncation_direction": choice("left", "right", "Left", "Right"), "truncate_prompt_tokens": integer,
	})
	return record(fields, required...)
}

func taskResponse(field string, element object) object {
	usage := record(object{"prompt_tokens": integer, "total_tokens": integer}, "prompt_tokens", "total_tokens")
	return record(object{"object": text, "model": text, "usage": usage, field: list(element)}, "model", "usage", field)
}

// taskSchemas describes the bodies of the routes for embeddings, reranking and classification.
func taskSchemas() object {
	document := either(text, object{"type": "object"})
	classified := either(text, record(object{"text": text, "text_pair": text}, "text"), record(object{"image": text}, "image"))
	classified["description"] = "A text or, for a model of pictures, a JPEG, PNG or WebP file in base64 or as a data: URL"
	label := record(object{"label": text, "score": number}, "label", "score")
	return object{
		"EmbeddingsRequest": taskRequest(object{
			"input": either(text, list(document), list(integer), list(list(integer))), "encoding_format": choice("float", "base64"),
			"dimensions": integer, "normalize": boolean, "prompt_name": text, "input_type": text,
		}, "input"),
		"Embeddings": taskResponse("data", record(object{"object": text, "index": integer, "embedding": either(list(number), text)}, "index", "embedding")),
		"RerankRequest": taskRequest(object{
			"query": document, "documents": list(document), "texts": list(text), "top_n": integer, "return_documents": boolean,
			"return_text": boolean, "raw_scores": boolean, "rank_fields": list(text), "max_tokens_per_doc": integer,
		}, "query"),
		"Ranking": either(
			taskResponse("results", record(object{"index": integer, "relevance_score": number, "document": object{"type": "object"}}, "index", "relevance_score")),
			list(record(object{"index": integer, "score": number, "text": text}, "index", "score"))),
		"ClassifyRequest": taskRequest(object{"input": either(classified, list(classified)), "top_k": integer, "raw_scores": boolean}, "input"),
		"Classifications": taskResponse("data", record(object{"index": integer, "label": text, "score": number, "labels": list(label)},
			"index", "label", "score", "labels")),
	}
}
