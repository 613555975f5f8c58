package v2json

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/proto/inference"
)

// IsMLServer reports whether a model is an MLServer runtime. MLServer hands a runtime whatever JSON
// the client wrote, so such a model takes more than a tensor or a parameter can hold.
func IsMLServer(config *inference.ModelConfig) bool {
	return config.GetDefaultModelFilename() != "" && filepath.Base(config.GetDefaultModelFilename()) == "model-settings.json"
}

// verbatimParameter marks a tensor whose one element is the JSON of an input's datatype, shape and
// data. The worker's adapter for MLServer unpacks it.
const verbatimParameter = "nerite_verbatim"

// fill reads an input's data. For an MLServer runtime, all but a flat list that suits its datatype
// stays JSON.
func (d *decoder) fill(s *scanner, t *backend.Tensor, datatype []byte) {
	s.describe(t, datatype)
	if s.err != nil {
		return
	}
	s.irregular = slices.ContainsFunc(t.Shape, func(dim int64) bool { return dim < 0 })
	before := *s
	s.fill(t)
	if !s.irregular || backend.CodeOf(s.err) == backend.TooLarge || budget.IsRefusal(s.err) || !d.isMLServer() {
		return
	}
	*s = before
	text := appendString([]byte(`{"datatype":`), datatype)
	text = appendSigned(append(text, `,"shape":[`...), t.Shape)
	text = append(append(append(text, `],"data":`...), s.raw()...), '}')
	t.Buffer.Release()
	parameters := t.Parameters
	if parameters == nil {
		parameters = backend.Parameters{}
	}
	parameters[verbatimParameter] = true
	*t = backend.NewStrings(t.Name, []int64{1}, [][]byte{text})
	t.Parameters = parameters
}

// appendNulls is appendElements for MLServer's clients, which get null for what JSON has no number for.
func appendNulls(b []byte, t *backend.Tensor) []byte {
	start := len(b)
	if b = appendElements(b, t); t.Type == backend.Bytes || !slices.ContainsFunc(b[start:], func(c byte) bool { return c == 'N' || c == 'I' }) {
		return b
	}
	return append(b[:start], nulls.Replace(string(b[start:]))...)
}

var nulls = strings.NewReplacer("NaN", "null", "-Infinity", "null", "Infinity", "null")
