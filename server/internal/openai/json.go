package openai

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"reflect"
	"regexp"
	"strings"

	"github.com/nerite-server/nerite/backend"
)

// embeddedStructs matches the Go names that encoding/json puts before the name of a field. Unlike
// the names in a request, they are in camel case.
var embeddedStructs = regexp.MustCompile(`^([a-z]+[A-Z]\w*\.)+`)

// decode reads the body into each target. Fields that a struct lacks are skipped.
func (x *Exchange) decode(targets ...any) error {
	body, err := x.ReadBody()
	if err != nil {
		return err
	}
	body = bytes.TrimPrefix(body, []byte("\ufeff")) // PowerShell begins a file with this mark.
	if nesting(body) > x.Service.Limits.JSONDepth {
		return backend.Errorf(backend.TooLarge, "the request's JSON is nested deeper than --max-json-depth=%d", x.Service.Limits.JSONDepth)
	}
	for _, target := range targets {
		err = cmp.Or(err, json.Unmarshal(body, target))
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		field := embeddedStructs.ReplaceAllString(wrong.Field, "")
		return invalidParam(field, "'%s' is a JSON %s; expected %s", field, wrong.Value, describeType(wrong.Type))
	} else if ok {
		return invalidParam("", "the request's body is a JSON %s; expected an object", wrong.Value)
	}
	if broken, ok := errors.AsType[*json.SyntaxError](err); ok {
		return invalidParam("", "the request's body is not valid JSON: %v at byte %d", broken, broken.Offset)
	}
	return err
}

// nesting returns how deep the lists and objects of a JSON text go.
func nesting(text []byte) (deepest int) {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '[' || c == '{':
			depth++
			deepest = max(deepest, depth)
		case c == ']' || c == '}':
			depth--
		}
	}
	return deepest
}

func describeType(t reflect.Type) string {
	switch kind := t.Kind(); {
	case kind == reflect.String:
		return "a string"
	case kind == reflect.Bool:
		return "true or false"
	case kind == reflect.Slice:
		return "a list"
	case strings.HasPrefix(kind.String(), "float"):
		return "a number"
	case kind >= reflect.Int && kind <= reflect.Uint64:
		return "a whole number"
	}
	return "an object"
}

// answer sends a value as JSON.
func (x *Exchange) answer(value any) error {
	text, err := json.Marshal(value)
	if err == nil {
		x.Reply(text)
	}
	return err
}
