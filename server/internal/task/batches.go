package task

import (
	"cmp"
	"slices"

	"github.com/nerite-server/nerite/proto/inference"
)

// batchLimits says how a job is cut into requests to its model.
type batchLimits struct {
	rows int
	// tokens bounds a batch's rows times its length, and padding the tokens that only fill it up.
	tokens, padding int
	// fixedLength, if set, is the only length that the model takes.
	fixedLength int
	// pictures is how many go into one request.
	pictures int
	// parallel is how many requests of one job are under way at once.
	parallel int
}

// limitsOf reads the limits from a completed config. On a CPU a token costs the same in any batch
// of a few hundred, and a run costs about as much as a dozen tokens more, so small batches with
// next to no padding are the fastest and take the least memory. A GPU needs large ones.
func limitsOf(config *inference.ModelConfig) batchLimits {
	l := batchLimits{rows: 1, tokens: 512, padding: 12, pictures: 1}
	if config.GetDynamicBatching() != nil { // Without it, a row's answer might depend on the other rows.
		l.rows = max(1, int(config.GetMaxBatchSize()))
	}
	for _, group := range config.GetInstanceGroup() {
		l.parallel += int(group.GetCount()) * max(1, len(group.GetGpus()))
		if group.GetKind() == inference.ModelInstanceGroup_KIND_GPU {
			l.tokens, l.padding, l.pictures = 16384, 1024, min(l.rows, 16)
		}
	}
	l.parallel = max(2, l.parallel)
	return l
}

// cut groups items by their lengths, and returns the numbers of those in each batch. The longest
// batch comes first, and so does the longest item in each.
func (l batchLimits) cut(lengths []int) (batches [][]int) {
	order := indices(len(lengths))
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(lengths[b], lengths[a]) })
	for len(order) > 0 {
		length, rows, padding := max(lengths[order[0]], l.fixedLength), 1, 0
		for ; rows < min(len(order), l.rows) && (rows+1)*length <= l.tokens; rows++ {
			if padding += length - lengths[order[rows]]; padding > l.padding && l.fixedLength == 0 {
				break
			}
		}
		batches, order = append(batches, order[:rows]), order[rows:]
	}
	return batches
}
