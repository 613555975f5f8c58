package export

import (
	"cmp"
	_ "embed"
	"slices"
	"strings"
)

// A Kind is one way to turn a model's original weights into files that the server runs.
type Kind struct {
	// Name is recorded beside the export. It changes when earlier exports should be made again.
	Name string
	// Applies reports whether a model is exported in this way.
	Applies func(Source) bool
	// Requirements are installed beside those of requirements.txt.
	Requirements []string
	// Script is a Python program. Its arguments are the folder of the original and an empty
	// folder for what it makes. What it prints on its standard output is shown as progress.
	Script string
	// Precision is a third argument of the script. It is empty for a kind that offers no choice.
	Precision string
}

// A Source is what is known of a model before its weights are fetched.
type Source struct {
	// Architectures are the names of the model's classes in transformers, from its config.json.
	Architectures []string
	// Files are the paths on the hub.
	Files []string
	// HasONNX is set if the hub has an ONNX file and the user did not ask for an export.
	HasONNX bool
	// HasDense is set if a sentence-transformers model has weights of its own after the pooling.
	HasDense bool
	// WantsChat is set if the model is to answer chats, which no plain ONNX file can.
	WantsChat bool
	// Precision is the one that the user asked for, or is empty.
	Precision string
}

// IsLanguageModel reports whether the model predicts the next token of a text.
func (s Source) IsLanguageModel() bool {
	return slices.ContainsFunc(s.Architectures, func(name string) bool { return strings.HasSuffix(name, "ForCausalLM") })
}

//go:embed encoder.py
var encoderScript string

//go:embed language.py
var languageScript string

// kinds are tried in this order.
var kinds = []Kind{
	{
		Name: "language-1", Script: languageScript, Requirements: []string{"onnxruntime-genai==0.18.0"}, Precision: "fp32",
		Applies: func(s Source) bool { return s.IsLanguageModel() && (!s.HasONNX || s.WantsChat || s.Precision != "") },
	},
	{
		Name: "encoder-with-modules-1", Script: encoderScript, Requirements: []string{"sentence-transformers==6.3.0"},
		Applies: func(s Source) bool { return !s.HasONNX && s.HasDense },
	},
	{Name: "encoder-1", Script: encoderScript, Applies: func(s Source) bool { return !s.HasONNX }},
}

// Choose returns the kind of export that a model needs, or nil if it needs none.
func Choose(s Source) *Kind {
	i := slices.IndexFunc(kinds, func(k Kind) bool { return k.Applies(s) })
	if i < 0 {
		return nil
	}
	kind := kinds[i]
	if kind.Precision != "" {
		kind.Precision = cmp.Or(s.Precision, kind.Precision)
		kind.Name += "-" + kind.Precision
	}
	return &kind
}
