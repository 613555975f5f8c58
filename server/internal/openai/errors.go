package openai

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/server/internal/service"
)

// A detailedError has the two optional fields of OpenAI's error object.
type detailedError struct {
	error
	param, code string
}

func (e detailedError) Unwrap() error { return e.error }

// invalidParam refuses a request for one of its fields, or for all of it if param is empty.
func invalidParam(param, format string, args ...any) error {
	return detailedError{error: backend.Errorf(backend.InvalidArgument, format, args...), param: param}
}

var defaultCodes = map[int]string{http.StatusUnauthorized: "invalid_api_key", http.StatusNotFound: "model_not_found"}

// EncodeError returns OpenAI's error object for a response of the given status.
func EncodeError(status int, err error) []byte {
	type object struct {
		Message string  `json:"message"`
		Type    string  `json:"type"`
		Param   *string `json:"param"`
		Code    *string `json:"code"`
	}
	described := object{Message: service.Message(err), Type: "invalid_request_error"}
	if status >= http.StatusInternalServerError {
		described.Type = "server_error"
	}
	details, _ := errors.AsType[detailedError](err)
	if details.code == "" {
		details.code = defaultCodes[status]
	}
	if details.param != "" {
		described.Param = &details.param
	}
	if details.code != "" {
		described.Code = &details.code
	}
	text, _ := json.Marshal(map[string]object{"error": described}) // Strings can always be encoded.
	return text
}
