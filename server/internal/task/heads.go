package task

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"

	"github.com/nerite-server/nerite/internal/budget"
)

// pooling turns the vectors of a text's tokens into one.
type pooling struct {
	// The results of several modes are joined.
	modes                 []string
	normalize, skipPrompt bool
}

type poolingMode struct{ name, flag string }

// poolingModes is in the order in which sentence-transformers joins the modes that flags select.
var poolingModes = []poolingMode{
	{"cls", "pooling_mode_cls_token"}, {"max", "pooling_mode_max_tokens"}, {"mean", "pooling_mode_mean_tokens"},
	{"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"}, {"weightedmean", "pooling_mode_weightedmean_tokens"},
	{"lasttoken", "pooling_mode_lasttoken"},
}

// pool takes one vector of the given width for each token, and leaves out the tokens before first.
func (p *pooling) pool(tokens []float32, width, first int) []float32 {
	first = min(first, len(tokens)/width-1)
	tokens = tokens[first*width:]
	count, pooled := len(tokens)/width, make([]float32, len(p.modes)*width)
	for i, mode := range p.modes {
		out := pooled[i*width:][:width]
		switch mode {
		case "cls":
			copy(out, tokens)
		case "lasttoken":
			copy(out, tokens[len(tokens)-width:])
		case "max":
			copy(out, tokens)
			for token := range slices.Chunk(tokens, width) {
				for j, value := range token {
					out[j] = max(out[j], value)
				}
			}
		default:
			for t := range count {
				weight := weightOf(mode, t, count, first)
				for j, value := range tokens[t*width:][:width] {
					out[j] += weight * value
				}
			}
		}
	}
	return pooled
}

// weightOf returns the share of a token in a mean over count tokens, which follow first others.
func weightOf(mode string, token, count, first int) float32 {
	switch mode {
	case "mean_sqrt_len_tokens":
		return float32(1 / math.Sqrt(float64(count)))
	case "weightedmean": // The weights are the positions, from 1.
		return float32(first+token+1) / float32(count*first+count*(count+1)/2)
	}
	return 1 / float32(count)
}

// normalize scales a vector to length 1, unless it is zero.
func normalize(vector []float32) {
	var sum float64
	for _, value := range vector {
		sum += float64(value) * float64(value)
	}
	length := max(math.Sqrt(sum), 1e-12)
	for i, value := range vector {
		vector[i] = float32(float64(value) / length)
	}
}

func sigmoid(logits []float32) {
	for i, value := range logits {
		logits[i] = float32(1 / (1 + math.Exp(-float64(value))))
	}
}

func softmax(logits []float32) {
	most, sum := slices.Max(logits), 0.0
	for i, value := range logits {
		logits[i] = float32(math.Exp(float64(value - most)))
		sum += float64(logits[i])
	}
	for i := range logits {
		logits[i] /= float32(sum)
	}
}

// A Label is one class with its score.
type Label struct {
	Label string  `json:"label"`
	Score float32 `json:"score"`
}

// label turns logits into scores as the pipelines of transformers do, and returns the best first.
func (p *Pipeline) label(ctx context.Context, logits []float32, o LabelOptions) ([]Label, error) {
	switch problem := p.files.model.ProblemType; {
	case o.Raw || problem == "regression":
	case problem == "multi_label_classification" || len(logits) == 1:
		sigmoid(logits)
	default:
		softmax(logits)
	}
	order := Best(logits, o.Top)
	labels := make([]Label, len(order))
	for i := range labels {
		id := strconv.Itoa(order[i])
		labels[i] = Label{cmp.Or(p.files.model.Labels[id], "LABEL_"+id), logits[order[i]]}
	}
	const labelBytes = 128 // This covers a label here and in the answer.
	return labels, budget.From(ctx).Reserve(labelBytes * int64(len(labels)))
}

// Best returns the indices of the highest scores, from the highest down. A count of zero stands for all.
func Best(scores []float32, count int) []int {
	order := indices(len(scores))
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	return order[:min(cmp.Or(count, len(order)), len(order))]
}

func indices(count int) []int {
	all := make([]int, count)
	for i := range all {
		all[i] = i
	}
	return all
}
