package task

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/x448/float16"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/repository"
)

// EmbedOptions are a caller's choices for embeddings. The zero value does as the model's files say.
type EmbedOptions struct {
	Truncation
	// Prompt names one of the model's prompts. If it is empty, the first of Preferred that the model has is used.
	Prompt    string
	Preferred []string
	// Dimensions keeps only so many of an embedding's first numbers, before it is normalized.
	Dimensions int
	Normalize  *bool
}

// Embed returns one vector for each of the texts, of which there must be at least one.
func (j *Job) Embed(ctx context.Context, texts []Text, o EmbedOptions) ([][]float32, error) {
	prompt, err := j.prompt(o)
	if err = cmp.Or(err, checkDimensions(o.Dimensions, j.width)); err != nil {
		return nil, err
	}
	sequences, err := j.tokenize(ctx, texts, prompt, o.Truncation)
	if err != nil {
		return nil, err
	}
	first := 0
	if j.pooling.skipPrompt && prompt != "" && texts[0].IDs == nil {
		if first, err = j.promptLength(ctx, prompt); err != nil {
			return nil, err
		}
	}
	vectors, err := j.runText(ctx, sequences, func(values []float32, width int) []float32 {
		if j.output == pooledOutput {
			return slices.Clone(values)
		}
		return j.pooling.pool(values, width, first)
	})
	if err != nil {
		return nil, err
	}
	for i, vector := range vectors {
		if err := checkDimensions(o.Dimensions, len(vector)); err != nil {
			return nil, err
		}
		if vectors[i] = vector[:cmp.Or(o.Dimensions, len(vector))]; *cmp.Or(o.Normalize, &j.pooling.normalize) {
			normalize(vectors[i])
		}
	}
	return vectors, nil
}

func checkDimensions(wanted, width int) error {
	if width > 0 && wanted > width {
		return invalid("'dimensions' is %d, but the model's embeddings have only %d", wanted, width)
	}
	return nil
}

func (j *Job) prompt(o EmbedOptions) (string, error) {
	prompts := j.files.prompts.Prompts
	if _, ok := prompts[o.Prompt]; !ok && o.Prompt != "" {
		return "", invalid("the model has no prompt named %.40q; it has %q", o.Prompt, slices.Sorted(maps.Keys(prompts)))
	}
	for _, name := range slices.Concat([]string{o.Prompt}, o.Preferred) {
		if prompt, ok := prompts[name]; ok {
			return prompt, nil
		}
	}
	return prompts[j.files.prompts.Default], nil
}

// promptLength returns how many tokens come before a text's own.
func (j *Job) promptLength(ctx context.Context, prompt string) (int, error) {
	special, err := j.specialTokens(ctx)
	if err != nil {
		return 0, err
	}
	alone, err := j.tokenize(ctx, []Text{{}}, prompt, Truncation{})
	if err != nil {
		return 0, err
	}
	return len(alone[0].ids) - len(special.after), nil
}

// RerankOptions are a caller's choices for reranking.
type RerankOptions struct {
	Truncation
	// DocumentTokens, if set, cuts each document to so many tokens.
	DocumentTokens int
	// Raw returns logits in place of scores from 0 to 1.
	Raw bool
}

// Rerank scores each of the documents against the query. None of the texts may be empty.
func (j *Job) Rerank(ctx context.Context, query string, documents []string, o RerankOptions) ([]float32, error) {
	if o.DocumentTokens > 0 && o.DocumentTokens < j.limit(o.Truncation) {
		// A space has no tokens or at most one, so this counts the query and the special tokens.
		empty, err := j.tokenize(ctx, []Text{{Text: query, Pair: " "}}, "", Truncation{})
		if err != nil {
			return nil, err
		}
		if total := len(empty[0].ids) + o.DocumentTokens; total < j.limit(o.Truncation) {
			o.Truncation = Truncation{Left: o.Left, MaxTokens: total, secondOnly: true}
		}
	}
	pairs := make([]Text, len(documents))
	for i, document := range documents {
		pairs[i] = Text{Text: query, Pair: document}
	}
	logits, err := j.logits(ctx, pairs, o.Truncation)
	if err != nil {
		return nil, err
	}
	scores := make([]float32, len(logits))
	for i := range logits {
		scores[i] = logits[i][0]
	}
	if !o.Raw {
		sigmoid(scores)
	}
	return scores, nil
}

func (j *Job) logits(ctx context.Context, texts []Text, t Truncation) ([][]float32, error) {
	sequences, err := j.tokenize(ctx, texts, "", t)
	if err != nil {
		return nil, err
	}
	return j.runText(ctx, sequences, func(values []float32, _ int) []float32 { return slices.Clone(values) })
}

// LabelOptions are a caller's choices for classification.
type LabelOptions struct {
	// Top, if set, keeps only so many of the best labels.
	Top int
	// Raw returns logits in place of probabilities.
	Raw bool
}

// ClassifyTexts returns the labels of each of the texts, of which there must be at least one.
func (j *Job) ClassifyTexts(ctx context.Context, texts []Text, t Truncation, o LabelOptions) ([][]Label, error) {
	logits, err := j.logits(ctx, texts, t)
	if err != nil {
		return nil, err
	}
	labels := make([][]Label, len(logits))
	for i := range logits {
		if labels[i], err = j.label(ctx, logits[i], o); err != nil {
			return nil, err
		}
	}
	return labels, nil
}

var imageStep = repository.Step{Name: "image", Config: &inference.ModelConfig{Backend: "image"}}

// ClassifyPictures returns the labels of each picture, which is the content of its file. Only a
// few are held decoded at a time.
func (j *Job) ClassifyPictures(ctx context.Context, pictures [][]byte, o LabelOptions) ([][]Label, error) {
	decoder, err := j.model.Step(ctx, imageStep)
	if err != nil {
		return nil, err
	}
	labels, batches := make([][]Label, len(pictures)), slices.Collect(slices.Chunk(pictures, j.limits.pictures))
	return labels, j.inParallel(ctx, len(batches), func(ctx context.Context, piece int) error {
		first, batch := piece*j.limits.pictures, batches[piece]
		files := backend.NewStrings("image", []int64{int64(len(batch)), 1}, batch)
		request := backend.Request{Context: ctx, Inputs: []backend.Tensor{files}, Outputs: []string{pixelsInput}}
		return j.blame(infer(decoder, request, func(outputs []backend.Tensor) error {
			pixels, err := named(outputs, pixelsInput)
			if err != nil {
				return err
			}
			return j.runModel(ctx, []backend.Tensor{j.pixelInput(*pixels)}, func(row int, logits []float32, _ int) (err error) {
				labels[first+row], err = j.label(ctx, slices.Clone(logits), o)
				return cmp.Or(j.checkFinite(first+row, logits), err)
			})
		}), first)
	})
}

// pixelInput converts the pixels for a model that takes half precision.
func (j *Job) pixelInput(pixels backend.Tensor) backend.Tensor {
	if backend.DataType(j.model.Config.GetInput()[0].GetDataType()) != backend.FP16 {
		return pixels
	}
	halves := make([]uint16, len(pixels.Data)/4)
	for i, value := range backend.Values[float32](&pixels) {
		halves[i] = float16.Fromfloat32(value).Bits()
	}
	converted := backend.NewTensor(pixels.Name, pixels.Shape, halves)
	converted.Type = backend.FP16
	return converted
}
