package optimize

import (
	"bytes"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/nerite-server/nerite/backend"
)

// A Difference says how far one output of a candidate is from the original's, over all samples.
type Difference struct {
	Name string `json:"name"`
	// Largest is that of any one element, and Cosine the lowest similarity of a sample's whole output.
	// Both are nil for an output that does not hold fractions.
	Largest *float64 `json:"largest_difference,omitempty"`
	Cosine  *float64 `json:"lowest_cosine,omitempty"`
	// Agreement is the share of rows, along the last axis, whose largest element is in the same
	// place. For an output without fractions, it is the share of samples whose answer is the same.
	Agreement float64 `json:"agreement"`
}

// compare takes the outputs of each sample, which both models give in the same order.
func compare(want, got [][]backend.Tensor) (differences []Difference) {
	for i, output := range want[0] {
		largest, cosine, rows, agreeing, inexact := 0.0, 1.0, 0, 0, false
		for sample := range want {
			if i >= len(want[sample]) { // The sample asked for fewer outputs.
				continue
			}
			a, b := &want[sample][i], &got[sample][i]
			x, y := fractions(a), fractions(b)
			if len(x) == 0 || !slices.Equal(a.Shape, b.Shape) || len(x) != len(y) {
				if rows++; slices.Equal(a.Shape, b.Shape) && bytes.Equal(a.Data, b.Data) {
					agreeing++
				}
				continue
			}
			apart, alike := distance(x, y)
			largest, cosine, inexact = max(largest, apart), min(cosine, alike), true
			width := 1
			if len(a.Shape) > 0 {
				width = int(a.Shape[len(a.Shape)-1])
			}
			for start := 0; start < len(x); start += width {
				if rows++; argmax(x[start:start+width]) == argmax(y[start:start+width]) {
					agreeing++
				}
			}
		}
		d := Difference{Name: output.Name, Agreement: float64(agreeing) / float64(rows)}
		if inexact {
			d.Largest, d.Cosine = &largest, &cosine
		}
		differences = append(differences, d)
	}
	return differences
}

// distance returns the largest difference of two elements, and the cosine similarity. An element
// that is not finite on one side alone is as far off as can be.
func distance(x, y []float64) (largest, cosine float64) {
	var xy, xx, yy float64
	for i, a := range x {
		switch b := y[i]; {
		case !math.IsNaN(a-b) && !math.IsInf(a-b, 0):
			largest, xy, xx, yy = max(largest, math.Abs(a-b)), xy+a*b, xx+a*a, yy+b*b
		case a != b && !(math.IsNaN(a) && math.IsNaN(b)):
			return math.MaxFloat64, -1
		}
	}
	if largest == 0 {
		return 0, 1
	}
	if cosine = xy / math.Sqrt(xx*yy); math.IsNaN(cosine) {
		cosine = 0 // One side is all zeros.
	}
	return largest, cosine
}

func argmax(values []float64) int { return slices.Index(values, slices.Max(values)) }

// fractions returns nil for a tensor of any other kind.
func fractions(t *backend.Tensor) (values []float64) {
	switch t.Type {
	case backend.FP64:
		return backend.Values[float64](t)
	case backend.FP32:
		for _, value := range backend.Values[float32](t) {
			values = append(values, float64(value))
		}
	case backend.FP16:
		for _, bits := range backend.Values[uint16](t) {
			values = append(values, float64(float16.Frombits(bits).Float32()))
		}
	}
	return values
}
