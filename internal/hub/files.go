package hub

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

var (
	// companion matches what is needed to prepare inputs and read outputs, and the model's terms.
	companion = regexp.MustCompile(`^(README\.md|LICENSE(\.\w+)?|(\w+_)?config\.json|tokenizer\.(json|model)|vocab\.(txt|json)|merges\.txt|` +
		`special_tokens_map\.json|added_tokens\.json|(spiece|sentencepiece\.bpe)\.model|chat_template\.jinja|` +
		`modules\.json|config_sentence_transformers\.json|\d+_\w+/config\.json)$`)
	// weightFormats match a model's original weights, with the preferred format first.
	weightFormats = []*regexp.Regexp{
		regexp.MustCompile(`^model(-\d+-of-\d+)?\.safetensors(\.index\.json)?$`),
		regexp.MustCompile(`^pytorch_model(-\d+-of-\d+)?\.bin(\.index\.json)?$`),
	}
	// moduleWeights matches the weights of a sentence-transformers module.
	moduleWeights = regexp.MustCompile(`^\d+_\w+/(model\.safetensors|pytorch_model\.bin)$`)
)

// matching returns the files whose paths match, by their paths.
func matching(files []file, pattern *regexp.Regexp) map[string]file {
	found := map[string]file{}
	for _, f := range files {
		if pattern.MatchString(f.path) {
			found[f.path] = f
		}
	}
	return found
}

// originalWeights returns the weights that an export starts from, or nil if there are none.
func originalWeights(files []file) map[string]file {
	for _, format := range weightFormats {
		if found := matching(files, format); len(found) > 0 {
			maps.Copy(found, matching(files, moduleWeights))
			return found
		}
	}
	return nil
}

// companions returns the files that go beside a graph. Many models have a tokenizer.json only in
// the folder of their ONNX file.
func companions(files []file, graph file) map[string]file {
	found := matching(files, companion)
	at := slices.IndexFunc(files, func(f file) bool { return f.path == path.Join(path.Dir(graph.path), tokenizerFile) })
	if _, ok := found[tokenizerFile]; !ok && at >= 0 {
		found[tokenizerFile] = files[at]
	}
	return found
}

// choose returns the file that was asked for, or the usual one, or the only one.
func choose(files []file, r Request) (file, error) {
	byPath := map[string]file{}
	for _, f := range files {
		if strings.HasSuffix(f.path, ".onnx") {
			byPath[f.path] = f
		}
	}
	paths := slices.Sorted(maps.Keys(byPath))
	candidates := []string{r.File, "onnx/" + r.File}
	if r.File == "" {
		if candidates = []string{modelFile, "onnx/" + modelFile}; len(paths) == 1 {
			candidates = paths
		}
	}
	for _, candidate := range candidates {
		if f, ok := byPath[candidate]; ok {
			return f, nil
		}
	}
	if len(paths) == 0 {
		return file{}, fmt.Errorf("%s has no ONNX file; pull exports one if --file is not given and the model has a config.json "+
			"and weights for transformers", r.Model)
	}
	return file{}, fmt.Errorf("%s has no %s; choose one of these with --file:\n%s", r.Model, cmp.Or(r.File, modelFile), strings.Join(paths, "\n"))
}

// externalWeights returns the files that an ONNX file refers to. Wherever a tensor is nested, it
// names its file in an entry whose key is "location".
func externalWeights(path string) (names []string, err error) {
	content, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	const window, overlap = 1 << 20, 8 << 10
	key, reader := []byte("\x0a\x08location\x12"), bufio.NewReaderSize(content, window)
	for {
		data, err := reader.Peek(window)
		for _, rest := range bytes.Split(data, key)[1:] {
			if name, n := protowire.ConsumeString(rest); n > 0 && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		if errors.Is(err, io.EOF) {
			return names, nil
		}
		if err != nil {
			return nil, err
		}
		_, _ = reader.Discard(window - overlap) // So much is buffered.
	}
}
