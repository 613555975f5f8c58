package task

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func TestCutKeepsEveryItemOnceAndEveryLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lengths := rapid.SliceOf(rapid.IntRange(1, 80)).Draw(t, "lengths")
		l := batchLimits{
			rows: rapid.IntRange(1, 9).Draw(t, "rows"), tokens: rapid.IntRange(1, 300).Draw(t, "tokens"),
			padding: rapid.IntRange(0, 20).Draw(t, "padding"),
		}
		batches := l.cut(lengths)
		for _, batch := range batches {
			longest, padding := lengths[batch[0]], 0
			for _, item := range batch {
				if padding += longest - lengths[item]; lengths[item] > longest {
					t.Fatalf("the batch %v does not begin with its longest item", batch)
				}
			}
			if len(batch) > l.rows || padding > l.padding || len(batch) > 1 && len(batch)*longest > l.tokens {
				t.Fatalf("the batch %v is past the limits %+v", batch, l)
			}
		}
		if all := slices.Sorted(slices.Values(slices.Concat(batches...))); !slices.Equal(all, indices(len(lengths))) {
			t.Fatalf("the batches hold the items %v", all)
		}
	})
}

func TestCutPutsSimilarLengthsTogether(t *testing.T) {
	got := batchLimits{rows: 8, tokens: 512, padding: 12}.cut([]int{5, 200, 7, 198, 6, 197, 60})
	if diff := cmp.Diff([][]int{{1, 3}, {5}, {6}, {2, 4, 0}}, got); diff != "" {
		t.Error(diff)
	}
}

func TestMaxLengthNeverPassesThePositions(t *testing.T) {
	for _, c := range []struct {
		kind                     string
		sentence, positions, pad int
		tokenizer                float64
		want                     int
	}{
		{"bert", 256, 512, 0, 512, 256},
		{"bert", 0, 512, 0, 1e30, 512},
		{"bert", 1024, 512, 0, 0, 512},
		{"roberta", 0, 514, 1, 1e30, 512},
		{"t5", 0, 0, 0, 300, 300},
		{"", 0, 0, 0, 0, noLimit},
	} {
		var f files
		f.model.Type, f.model.Positions, f.model.PadID = c.kind, c.positions, c.pad
		f.transformer.MaxLength, f.tokenizer.MaxLength = c.sentence, c.tokenizer
		if got := f.maxLength(); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
