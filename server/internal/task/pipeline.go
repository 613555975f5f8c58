// Package task runs embeddings, reranking and classification. Each is a pipeline of ordinary
// requests: one step prepares text or pictures, the model runs on them, and a small head here
// pools or labels its output. The files beside the model say how. The package knows nothing of HTTP.
package task

import (
	"errors"
	"fmt"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/repository"
)

// A Kind is what a model does.
type Kind int

// The kinds. A Reranker is a classifier of text with one label.
const (
	Embedder Kind = iota
	Reranker
	TextClassifier
	PictureClassifier
)

func (k Kind) String() string {
	return [...]string{"makes embeddings", "reranks", "classifies text", "classifies pictures"}[k]
}

// These are the names that exports of transformers and sentence-transformers give to tensors.
const (
	idsInput, maskInput, typesInput, positionsInput = "input_ids", "attention_mask", "token_type_ids", "position_ids"
	pixelsInput                                     = "pixel_values"
	pooledOutput, logitsOutput                      = "sentence_embedding", "logits"
)

var tokenOutputs = []string{"last_hidden_state", "token_embeddings"}

// A Pipeline belongs to one loaded version of a model, and may be used while that is borrowed. It
// is safe for concurrent use.
type Pipeline struct {
	Kind Kind

	model  *repository.Model
	files  *files
	output string
	// width is the size of an embedding or the number of labels, or -1 if only a run can tell.
	width   int
	pooling pooling
	// maxLength is the most tokens that the model takes.
	maxLength int
	limits    batchLimits
}

type pipelineKey struct{}

// Of returns the pipeline of a borrowed model. It reads the model's files at the first call.
func Of(m *repository.Model) (*Pipeline, error) {
	return repository.Derived(m, pipelineKey{}, func() (*Pipeline, error) {
		p := &Pipeline{model: m, limits: limitsOf(m.Config)}
		if err := p.compose(); err != nil {
			return nil, invalid("the model '%s' takes only tensors, at /v2/models/%[1]s/infer: %w", m.Name, err)
		}
		return p, nil
	})
}

func invalid(format string, args ...any) error {
	return backend.Errorf(backend.InvalidArgument, format, args...)
}

func (p *Pipeline) compose() (err error) {
	if traits := p.model.Traits; traits.Decoupled || traits.Stateful {
		return errors.New("it streams its responses or keeps state")
	}
	if p.files, err = readFiles(p.model.Dir()); err != nil {
		return err
	}
	if p.takes(pixelsInput) {
		return p.composePictures()
	}
	if err := p.checkTextInputs(); err != nil {
		return err
	}
	if p.choose(logitsOutput, 1) {
		if p.Kind = TextClassifier; p.width == 1 || p.width < 0 && len(p.files.model.Labels) == 1 {
			p.Kind = Reranker
		}
		return nil
	}
	return p.composeEmbedder()
}

func (p *Pipeline) takes(name string) bool {
	return slices.ContainsFunc(p.model.Config.GetInput(), func(input *inference.ModelInput) bool { return input.GetName() == name })
}

// rowDims returns the dims of a tensor without its batch dimension.
func (p *Pipeline) rowDims(dims []int64) []int64 {
	if p.model.Traits.Batched || len(dims) == 0 {
		return dims
	}
	return dims[1:]
}

// choose takes an output for the head, if the model has one of that name whose rows have that rank.
func (p *Pipeline) choose(name string, rank int) bool {
	for _, output := range p.model.Config.GetOutput() {
		kind, dims := backend.DataType(output.GetDataType()), p.rowDims(output.GetDims())
		if output.GetName() == name && len(dims) == rank && (kind == backend.FP32 || kind == backend.FP16) {
			p.output, p.width = name, int(dims[rank-1])
			return true
		}
	}
	return false
}

func (p *Pipeline) checkTextInputs() error {
	if !p.takes(idsInput) {
		return fmt.Errorf("it has no input named %s or %s", idsInput, pixelsInput)
	}
	p.maxLength = p.files.maxLength()
	for _, input := range p.model.Config.GetInput() {
		kind, dims := backend.DataType(input.GetDataType()), p.rowDims(input.GetDims())
		switch known := slices.Contains([]string{idsInput, maskInput, typesInput, positionsInput}, input.GetName()); {
		case !known && !input.GetOptional():
			return fmt.Errorf("a tokenizer cannot make its input %s", input.GetName())
		case !known:
		case len(dims) != 1 || kind != backend.Int64 && kind != backend.Int32:
			return fmt.Errorf("its input %s is not INT64 or INT32 of the shape [batch, tokens]", input.GetName())
		case dims[0] > 0:
			p.limits.fixedLength, p.maxLength = int(dims[0]), min(p.maxLength, int(dims[0]))
		}
	}
	if !p.takes(maskInput) { // Nothing would hide the padding.
		p.limits.padding = 0
	}
	if !p.files.has("tokenizer.json") {
		return errors.New("its version folder has no tokenizer.json; pull the model again, or copy that file there")
	}
	return nil
}

func (p *Pipeline) composeEmbedder() (err error) {
	pooled := p.choose(pooledOutput, 1)
	if !pooled && !slices.ContainsFunc(tokenOutputs, func(name string) bool { return p.choose(name, 2) }) {
		return fmt.Errorf("it has no floating-point output %s or %s with a vector for each text, nor %s with one for each token",
			logitsOutput, pooledOutput, tokenOutputs[0])
	}
	if p.pooling, err = p.files.readPooling(pooled); err != nil {
		return err
	}
	if !pooled && p.width > 0 {
		p.width *= len(p.pooling.modes)
	}
	prompts := &p.files.prompts
	if _, ok := prompts.Prompts[prompts.Default]; !ok && prompts.Default != "" {
		return fmt.Errorf("its default_prompt_name is %q, which is not one of its prompts", prompts.Default)
	}
	return nil
}

func (p *Pipeline) composePictures() error {
	switch p.Kind = PictureClassifier; {
	case !p.choose(logitsOutput, 1):
		return fmt.Errorf("it has no floating-point output %s with a vector for each picture", logitsOutput)
	case len(p.model.Config.GetInput()) > 1:
		return fmt.Errorf("it has other inputs than %s", pixelsInput)
	case !p.files.has("preprocessor_config.json"):
		return errors.New("its version folder has no preprocessor_config.json; pull the model again, or copy that file there")
	}
	return nil
}
