// Package openapi describes the HTTP routes, and the tensors of the models that are served.
package openapi

import (
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/internal/version"
	pb "github.com/nerite-server/nerite/proto/inference"
)

type object = map[string]any

// A Route is one method on one path, with the area of the API that it belongs to.
type Route struct {
	Method, Path, Area string
	// Guarded is set if the route takes a bearer token.
	Guarded bool
}

// A Model is the highest served version of a model.
type Model struct {
	Config   *pb.ModelConfig
	Metadata *pb.ModelMetadataResponse
}

// An operation names the schemas of its bodies, if it has any.
type operation struct{ summary, request, response string }

// operations is keyed by paths without the parts that only narrow a route.
var (
	narrowing  = strings.NewReplacer("/versions/{version}", "", "/region/{region}", "")
	operations = map[string]operation{
		"/v2":                                  {"The server's name, version and extensions", "", "ServerMetadataResponse"},
		"/v2/health/live":                      {"200 unless a fatal error on a GPU calls for a restart", "", "Live"},
		"/v2/health/ready":                     {"200 if the server is ready, and else 400", "", "Ready"},
		"/v2/models/stats":                     {"Statistics of every model", "", "ModelStatisticsResponse"},
		"/v2/repository/index":                 {"The state of every model", "IndexRequest", "Index"},
		"/v2/repository/models/{model}/load":   {"Load or reload a model", "RepositoryRequest", ""},
		"/v2/repository/models/{model}/unload": {"Unload a model", "RepositoryRequest", ""},
		"/v2/models/{model}":                   {"A model's versions and tensors", "", "ModelMetadataResponse"},
		"/v2/models/{model}/ready":             {"200 if the model is ready, and else 400", "", "Ready"},
		"/v2/models/{model}/config":            {"A model's completed config", "", "ModelConfig"},
		"/v2/models/{model}/stats":             {"A model's statistics", "", "ModelStatisticsResponse"},
		"/v2/models/{model}/infer":             {"Run a model", "InferRequest", "InferResponse"},
		"/v2/models/{model}/generate":          {"Run a model, with a field for each tensor", "GenerateRequest", "GenerateResponse"},
		"/v2/models/{model}/generate_stream":   {"Run a model, and get each response as an event", "GenerateRequest", "GenerateResponse"},
		"/v2/models/{model}/trace/setting":     {"A model's trace settings; POST changes them", "Settings", "Settings"},
		"/v2/trace/setting":                    {"The trace settings; POST changes them", "Settings", "Settings"},
		"/v2/logging":                          {"The log settings; POST changes them", "Settings", "Settings"},
		"/v2/systemsharedmemory/status":        {"Registered regions of shared memory", "", "Regions"},
		"/v2/systemsharedmemory/register":      {"Register a region of shared memory", "Region", ""},
		"/v2/systemsharedmemory/unregister":    {"Unregister one region, or all", "", ""},
		"/v2/cudasharedmemory/status":          {"Always empty: there is no CUDA shared memory", "", "Regions"},
		"/v2/cudasharedmemory/register":        {"Always refused: there is no CUDA shared memory", "", ""},
		"/v2/cudasharedmemory/unregister":      {"Does nothing: there is no CUDA shared memory", "", ""},
	}
	pathParameter = regexp.MustCompile(`\{(\w+)\}`)
)

// Document returns an OpenAPI 3.1 document of the routes of the API, ready for encoding/json.
func Document(routes []Route, models []Model) (any, error) {
	schemas, paths := sharedSchemas(), map[string]object{}
	maps.Copy(schemas, openAISchemas())
	maps.Copy(schemas, chatSchemas())
	maps.Copy(schemas, taskSchemas())
	for _, route := range routes {
		o, ok := openAIOperations[route.Path]
		if !ok && !strings.HasPrefix(route.Path, "/v2") || strings.HasSuffix(route.Path, "{$}") {
			continue
		}
		if !ok {
			o, ok = operations[narrowing.Replace(route.Path)]
		}
		if !ok {
			return nil, fmt.Errorf("the route %s has no description", route.Path)
		}
		if paths[route.Path] == nil {
			paths[route.Path] = object{}
		}
		method := strings.ToLower(route.Method)
		paths[route.Path][method] = describe(route, o.summary, ref(o.request), ref(o.response), nil)
		call := strings.TrimPrefix(route.Path, "/v2/models/{model}/")
		for _, m := range models {
			if !slices.Contains(m.calls(), call) {
				continue
			}
			own := Route{route.Method, "/v2/models/" + url.PathEscape(m.Metadata.GetName()) + "/" + call, m.Metadata.GetName(), route.Guarded}
			request, response, example := m.schemas(call)
			paths[own.Path] = object{method: describe(own, o.summary, request, response, example)}
		}
	}
	return object{
		"openapi": "3.1.0", "servers": []object{{"url": "."}}, "paths": paths,
		"info":       object{"title": "Nerite", "version": version.Number, "description": "The v2 inference protocol, with Triton's extensions, and the routes for text and pictures."},
		"components": object{"schemas": schemas, "securitySchemes": object{"token": object{"type": "http", "scheme": "bearer"}}},
	}, nil
}

func describe(route Route, summary string, request, response object, example any) object {
	content := func(kind string, schema object) object { return object{kind: object{"schema": schema}} }
	success, failure := object{"description": "Success"}, "Error"
	if _, ok := openAIOperations[route.Path]; ok {
		failure = "OpenAIError"
	}
	described := object{"summary": summary, "tags": []string{route.Area}, "responses": object{
		"200": success, "default": object{"description": "Failure", "content": content("application/json", ref(failure))},
	}}
	parameters := []object{}
	for _, found := range pathParameter.FindAllStringSubmatch(route.Path, -1) {
		parameters = append(parameters, object{"name": found[1], "in": "path", "required": true, "schema": text})
	}
	if strings.HasSuffix(route.Path, "_stream") {
		success["content"], success["description"] = content("text/event-stream", response), "Events, whose data each fit the schema or are an error"
	} else if response != nil {
		success["content"] = content("application/json", response)
	}
	if chunk, ok := chunkSchemas[route.Path]; ok {
		success["content"].(object)["text/event-stream"] = object{"schema": ref(chunk)}
	}
	if request != nil && route.Method == "POST" {
		body := content("application/json", request)
		if example != nil {
			body["application/json"].(object)["example"] = example
		}
		if described["requestBody"] = (object{"content": body}); strings.HasSuffix(route.Path, "/infer") {
			body["application/octet-stream"], success["content"].(object)["application/octet-stream"] = object{}, object{}
			parameters = append(parameters, object{"name": "Inference-Header-Content-Length", "in": "header", "schema": integer,
				"description": "The length of the JSON, where binary tensor data follows it"})
		}
	}
	if described["parameters"] = parameters; route.Guarded {
		described["security"] = []object{{"token": []string{}}}
	}
	return described
}
