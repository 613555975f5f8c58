package task

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/internal/textfile"
)

// noLimit is the length in tokens for a model whose files state none.
const noLimit = 8192

// files is what the files beside a model say of it. Each of them may be missing.
type files struct {
	dir   string
	model struct {
		Type        string            `json:"model_type"`
		Labels      map[string]string `json:"id2label"`
		ProblemType string            `json:"problem_type"`
		Positions   int               `json:"max_position_embeddings"`
		Vocabulary  int               `json:"vocab_size"`
		PadID       int               `json:"pad_token_id"`
	}
	tokenizer struct {
		MaxLength float64 `json:"model_max_length"`
	}
	transformer struct {
		MaxLength int  `json:"max_seq_length"`
		LowerCase bool `json:"do_lower_case"`
	}
	prompts struct {
		Prompts map[string]string
		Default string `json:"default_prompt_name"`
	}
	modules []struct{ Path, Type string }
}

func readFiles(dir string) (*files, error) {
	f := &files{dir: dir}
	return f, errors.Join(
		f.read("config.json", &f.model), f.read("tokenizer_config.json", &f.tokenizer), f.read("modules.json", &f.modules),
		f.read("sentence_bert_config.json", &f.transformer), f.read("config_sentence_transformers.json", &f.prompts))
}

// read leaves the value as it is if the file is missing.
func (f *files) read(name string, value any) error {
	text, err := textfile.Read(filepath.Join(f.dir, name))
	if err == nil {
		err = json.Unmarshal([]byte(text), value)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("its %s cannot be read: %w", name, err)
	}
	return nil
}

func (f *files) has(name string) bool {
	_, err := os.Stat(filepath.Join(f.dir, name))
	return err == nil
}

// offsetPositions lists the kinds of model that count positions from after the padding's id.
var offsetPositions = []string{"camembert", "data2vec-text", "longformer", "mpnet", "roberta", "xlm-roberta", "xlm-roberta-xl"}

// maxLength returns how many tokens the model takes.
func (f *files) maxLength() int {
	length := f.transformer.MaxLength
	if stated := f.tokenizer.MaxLength; length <= 0 && stated < 1<<24 { // For no limit, transformers writes 1e30.
		length = int(stated)
	}
	positions := f.model.Positions
	if slices.Contains(offsetPositions, f.model.Type) {
		positions -= f.model.PadID + 1
	}
	switch {
	case positions <= 0:
		return cmp.Or(max(length, 0), noLimit)
	case length <= 0:
		return positions
	}
	return min(length, positions)
}

// readPooling follows the modules of sentence-transformers. With pooled set, the graph has applied them already.
func (f *files) readPooling(pooled bool) (p pooling, err error) {
	if f.modules == nil {
		return pooling{modes: []string{"mean"}, normalize: true}, nil
	}
	for _, module := range f.modules {
		switch kind := module.Type[strings.LastIndex(module.Type, ".")+1:]; {
		case kind == "Normalize":
			p.normalize = true
		case kind == "Pooling":
			if err := f.readModes(&p, filepath.Join(module.Path, "config.json"), pooled); err != nil {
				return p, err
			}
		case kind != "Transformer" && !pooled:
			return p, fmt.Errorf("its modules.json lists a %s module, which its graph lacks; export it with the output %s", kind, pooledOutput)
		}
	}
	if p.modes == nil && !pooled {
		return p, errors.New("its modules.json lists no Pooling module")
	}
	return p, nil
}

func (f *files) readModes(p *pooling, name string, pooled bool) error {
	if !filepath.IsLocal(name) || !f.has(name) && !pooled {
		return fmt.Errorf("its modules.json calls for %s, which is not in its folder; pull the model again", name)
	}
	var config map[string]any
	if err := f.read(name, &config); err != nil {
		return err
	}
	p.skipPrompt = config["include_prompt"] == false
	switch stated := config["pooling_mode"].(type) {
	case string:
		p.modes = []string{stated}
	case []any:
		for _, mode := range stated {
			p.modes = append(p.modes, fmt.Sprint(mode))
		}
	default: // Older files have a flag for each mode.
		for _, mode := range poolingModes {
			if config[mode.flag] == true {
				p.modes = append(p.modes, mode.name)
			}
		}
	}
	if p.modes == nil {
		p.modes = []string{"mean"}
	}
	for _, name := range p.modes {
		if !slices.ContainsFunc(poolingModes, func(mode poolingMode) bool { return mode.name == name }) {
			return fmt.Errorf("its pooling mode is %q; expected cls, max, mean, mean_sqrt_len_tokens, weightedmean or lasttoken", name)
		}
	}
	return nil
}
