package task

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/repository"
)

// A Text is one item of a job: a text, a pair of texts, or the model's own token ids. The items of
// one job are all of one form.
type Text struct {
	Text, Pair string
	IDs        []int32
}

// Truncation says what happens to a text that is too long. The zero value cuts its end off.
type Truncation struct {
	Refuse, Left bool
	// MaxTokens, if set, lowers the model's limit.
	MaxTokens int
	// secondOnly spares the first text of a pair.
	secondOnly bool
}

// A sequence is a tokenized item.
type sequence struct{ ids, types []int32 }

// itemBytes is about what a job holds for each item besides its tokens and its result.
const itemBytes = 256

// One request to the tokenizer is bounded in its rows and bytes, so that a large job holds up others only briefly.
const tokenizerRows, tokenizerBytes = 128, 256 << 10

var tokenizerStep = repository.Step{Name: "tokenizer", Config: &inference.ModelConfig{Backend: "tokenizer"}}

func (j *Job) limit(t Truncation) int { return min(cmp.Or(t.MaxTokens, j.maxLength), j.maxLength) }

func (j *Job) tokenizerParameters(t Truncation) backend.Parameters {
	parameters := backend.Parameters{"max_length": int64(j.limit(t))}
	if t.Refuse {
		parameters["truncation"] = "refuse"
	} else if t.secondOnly {
		parameters["truncation"] = "only_second"
	}
	if t.Left {
		parameters["truncation_side"] = "left"
	}
	return parameters
}

// tokenize puts the prompt before each text, and has the tokenizer step turn them into sequences.
func (j *Job) tokenize(ctx context.Context, texts []Text, prompt string, t Truncation) ([]sequence, error) {
	if texts[0].IDs != nil {
		return j.adopt(ctx, texts, t)
	}
	tokenizer, err := j.model.Step(ctx, tokenizerStep)
	if err != nil {
		return nil, err
	}
	sequences, parameters := make([]sequence, 0, len(texts)), j.tokenizerParameters(t)
	for len(sequences) < len(texts) {
		first := len(sequences)
		request := backend.Request{Context: ctx, Inputs: j.textInputs(texts[first:], prompt), Parameters: parameters}
		err := infer(tokenizer, request, func(outputs []backend.Tensor) (err error) {
			sequences, err = appendSequences(ctx, sequences, outputs)
			return err
		})
		if err != nil {
			return nil, j.blame(err, first)
		}
	}
	return sequences, nil
}

// textInputs returns the tokenizer's inputs for as many of the texts as one request takes.
func (j *Job) textInputs(texts []Text, prompt string) []backend.Tensor {
	var firsts, seconds []string
	for size := 0; len(firsts) < min(len(texts), tokenizerRows) && size < tokenizerBytes; {
		text := texts[len(firsts)]
		first, second := prompt+text.Text, text.Pair
		if j.files.transformer.LowerCase {
			first, second = strings.ToLower(first), strings.ToLower(second)
		}
		firsts, seconds, size = append(firsts, first), append(seconds, second), size+len(first)+len(second)
	}
	shape := []int64{int64(len(firsts)), 1}
	inputs := []backend.Tensor{backend.NewStrings("text", shape, firsts)}
	if texts[0].Pair != "" {
		inputs = append(inputs, backend.NewStrings("text_pair", shape, seconds))
	}
	return inputs
}

// appendSequences copies the rows of the tokenizer's response, without their padding.
func appendSequences(ctx context.Context, sequences []sequence, outputs []backend.Tensor) ([]sequence, error) {
	var columns [3][]int64
	for i, name := range []string{idsInput, typesInput, maskInput} {
		t, err := named(outputs, name)
		if err != nil {
			return nil, err
		}
		columns[i] = backend.Values[int64](t)
	}
	rows, width := int(outputs[0].Shape[0]), int(outputs[0].Shape[1])
	for row := range rows {
		length := slices.Index(columns[2][row*width:][:width], 0)
		if length < 0 {
			length = width
		}
		if err := budget.From(ctx).Reserve(itemBytes + 8*int64(length)); err != nil {
			return nil, err
		}
		s := sequence{make([]int32, length), make([]int32, length)}
		for i := range length {
			s.ids[i], s.types[i] = int32(columns[0][row*width+i]), int32(columns[1][row*width+i])
		}
		sequences = append(sequences, s)
	}
	return sequences, nil
}

// specialTokens are those that the tokenizer puts around any text.
type specialTokens struct{ before, after []int32 }

// specialTokens finds them by comparing an empty text with one that is not.
func (j *Job) specialTokens(ctx context.Context) (specialTokens, error) {
	type key struct{}
	return repository.Derived(j.model, key{}, func() (specialTokens, error) {
		both, err := j.tokenize(ctx, []Text{{}, {Text: "a"}}, "", Truncation{})
		if err != nil {
			return specialTokens{}, err
		}
		empty, common := both[0].ids, 0
		for common < min(len(empty), len(both[1].ids)) && empty[common] == both[1].ids[common] {
			common++
		}
		return specialTokens{empty[:common], empty[common:]}, nil
	})
}

// adopt checks token ids that the caller has made, adds the special tokens where they are missing, and cuts them to length.
func (j *Job) adopt(ctx context.Context, texts []Text, t Truncation) ([]sequence, error) {
	special, err := j.specialTokens(ctx)
	if err != nil {
		return nil, err
	}
	sequences, size := make([]sequence, len(texts)), j.files.model.Vocabulary
	room := j.limit(t) - len(special.before) - len(special.after)
	for i, text := range texts {
		ids := text.IDs
		if at := slices.IndexFunc(ids, func(id int32) bool { return id < 0 || size > 0 && int(id) >= size }); at >= 0 {
			return nil, invalid("%s[%d]: the model has no token %d; send text, or ids from the model's own tokenizer. "+
				"LangChain's OpenAIEmbeddings sends text with check_embedding_ctx_length=False", j.Field, i, ids[at])
		}
		if n := len(special.before); len(ids) >= n && slices.Equal(ids[:n], special.before) {
			ids = ids[n:]
		}
		if n := len(ids) - len(special.after); n >= 0 && slices.Equal(ids[n:], special.after) {
			ids = ids[:n]
		}
		switch {
		case len(ids) <= room:
		case t.Refuse || room < 0:
			return nil, invalid("%s[%d]: it is longer than the limit of %d tokens", j.Field, i, j.limit(t))
		case t.Left:
			ids = ids[len(ids)-room:]
		default:
			ids = ids[:room]
		}
		sequences[i].ids = slices.Concat(special.before, ids, special.after)
	}
	return sequences, nil
}

// runText runs the sequences in batches of similar length. It lends the model's output for each
// to the head, without that of the padding, and returns the head's results in the order of the sequences.
func (j *Job) runText(ctx context.Context, sequences []sequence, head func(values []float32, width int) []float32) ([][]float32, error) {
	lengths := make([]int, len(sequences))
	for i, s := range sequences {
		if lengths[i] = len(s.ids); lengths[i] == 0 {
			return nil, invalid("%s[%d]: it has no tokens; expected some text", j.Field, i)
		}
		j.Tokens += lengths[i]
	}
	batches, results := j.limits.cut(lengths), make([][]float32, len(sequences))
	return results, j.inParallel(ctx, len(batches), func(ctx context.Context, piece int) error {
		batch := batches[piece]
		return j.runModel(ctx, j.tokenInputs(sequences, batch), func(row int, values []float32, width int) error {
			item := batch[row]
			if slices.Contains(tokenOutputs, j.output) {
				if len(values) < lengths[item]*width {
					return fmt.Errorf("the model '%s' gave fewer vectors in %s than it got tokens", j.model.Name, j.output)
				}
				values = values[:lengths[item]*width]
			}
			results[item] = head(values, width)
			return cmp.Or(j.checkFinite(item, results[item]), budget.From(ctx).Reserve(4*int64(len(results[item]))))
		})
	})
}

// tokenInputs returns the model's inputs for one batch, whose first item is its longest.
func (j *Job) tokenInputs(sequences []sequence, batch []int) (inputs []backend.Tensor) {
	length := max(len(sequences[batch[0]].ids), j.limits.fixedLength)
	for _, input := range j.model.Config.GetInput() {
		var at func(s *sequence, i int) int32
		var fill int32
		switch input.GetName() {
		case idsInput:
			at, fill = func(s *sequence, i int) int32 { return s.ids[i] }, int32(max(0, j.files.model.PadID))
		case maskInput:
			at = func(*sequence, int) int32 { return 1 }
		case positionsInput:
			at = func(_ *sequence, i int) int32 { return int32(i) }
		case typesInput:
			at = (*sequence).typeAt
		default:
			continue
		}
		build := padded[int64]
		if backend.DataType(input.GetDataType()) == backend.Int32 {
			build = padded[int32]
		}
		t := build(sequences, batch, length, at, fill)
		t.Name = input.GetName()
		inputs = append(inputs, t)
	}
	return inputs
}

func (s *sequence) typeAt(i int) int32 {
	if s.types == nil {
		return 0
	}
	return s.types[i]
}

func padded[T int32 | int64](sequences []sequence, batch []int, length int, at func(*sequence, int) int32, fill int32) backend.Tensor {
	values := slices.Repeat([]T{T(fill)}, len(batch)*length)
	for row, item := range batch {
		for i := range sequences[item].ids {
			values[row*length+i] = T(at(&sequences[item], i))
		}
	}
	return backend.NewTensor("", []int64{int64(len(batch)), int64(length)}, values)
}
