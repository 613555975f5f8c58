// Package config reads, checks and completes config.pbtxt, and says where and how to mend it.
package config

import (
	"encoding/json"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/textfile"
	"github.com/nerite-server/nerite/proto/inference"
)

// A File is a config as the user wrote it.
type File struct {
	// Path is where the config is, or would be if it is absent.
	Path   string
	Config *inference.ModelConfig
	// Garbled is set if values were lost to mistakes in the grammar. What is left of the config
	// then tells what it asks for, but not whether it is valid.
	Garbled bool
	text    string
	// batchSizeInJSON is set if a config in JSON has that member.
	batchSizeInJSON bool
}

// Read parses a config file. Mistakes in its grammar are returned as joined Problems, and with
// them the rest of the file if it can be made out.
func Read(path string) (*File, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	return parse(path, text)
}

// FromJSON parses the config that came with a load request.
func FromJSON(text string) (*File, error) {
	f := &File{Path: "the config parameter", Config: &inference.ModelConfig{}}
	data := []byte(strings.TrimPrefix(text, "\uFEFF"))
	err := protojson.Unmarshal(data, f.Config)
	if err != nil && json.Valid(data) { // Only now, so that an error of syntax keeps its place in the text.
		err = protojson.Unmarshal(relax(data, f.Config.ProtoReflect().Descriptor()), f.Config)
	}
	if err != nil {
		return nil, diagnostic.Problem{Severity: diagnostic.Invalid, File: f.Path, Message: "expected a model config in JSON: " + err.Error()}
	}
	var members map[string]any
	_ = json.Unmarshal(data, &members) // It has just been read.
	f.batchSizeInJSON = members["max_batch_size"] != nil || members["maxBatchSize"] != nil
	return f, nil
}

// Unbatched reports whether max_batch_size is written, and as 0. The message cannot tell that from its absence.
func (f *File) Unbatched() bool {
	return f.Config.GetMaxBatchSize() == 0 && (f.batchSizeInJSON || locate(f.text, "max_batch_size") > 0)
}
