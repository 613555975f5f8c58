package python

import (
	"bytes"
	"math"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/nerite-server/nerite/backend"
)

func wireOf(f *frame) []byte {
	var p packet
	defer p.reset()
	p.add(f)
	return bytes.Join(p.pieces(nil), nil)
}

var sameContent = cmp.Options{
	cmp.AllowUnexported(frame{}), cmp.FilterPath(func(p cmp.Path) bool { return p.Last().String() != ".Data" }, cmpopts.EquateEmpty()),
	cmp.FilterPath(func(p cmp.Path) bool { return p.Last().String() == ".Data" }, cmp.Comparer(bytes.Equal)),
	cmpopts.IgnoreFields(frame{}, "size", "buffer"), cmpopts.IgnoreFields(backend.Tensor{}, "Buffer"),
	cmpopts.IgnoreFields(fields{}, "Argument", "Result"), // Encoding compacts raw JSON.
}

var everyParameter = backend.Parameters{
	"flag": true, "text": "é\x00\"", "low": int64(math.MinInt64), "high": uint64(math.MaxUint64),
	"whole": 2.0, "tiny": 1e-300,
}

func FuzzFrame(f *testing.F) {
	tagged := backend.NewStrings("words", []int64{2}, []string{"", "whelk"})
	tagged.Parameters = everyParameter
	for _, seed := range []frame{
		{kind: kindIdle},
		{kind: kindRequest, id: 7, first: 3, count: 2, flags: flagDirect, names: []string{"", "m", "y"}, tensors: []backend.Tensor{
			tagged, backend.NewTensor("scalar", nil, []float32{1}), backend.NewTensor("none", []int64{0, 3}, []bool{}),
		}},
		{kind: kindResponse, fields: &fields{Parameters: parameters(everyParameter), Error: &failure{"no", 3}}},
		{kind: kindCall, fields: &fields{Method: "series", Labels: map[string]string{"a": "b"}, Buckets: []float64{1}}},
	} {
		wire := wireOf(&seed)
		got, err := decodeFrame(backend.WrapBuffer(wire, nil))
		if diff := cmp.Diff(seed, got, sameContent); err != nil || diff != "" {
			f.Fatalf("a seed does not survive: %v\n%s", err, diff)
		}
		f.Add(wire)
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		first, err := decodeFrame(backend.WrapBuffer(wire, nil))
		if err != nil {
			return
		}
		second, err := decodeFrame(backend.WrapBuffer(wireOf(&first), nil))
		if diff := cmp.Diff(first, second, sameContent); err != nil || diff != "" {
			t.Fatalf("a frame does not survive: %v\n%s", err, diff)
		}
	})
}

func TestTruncatedFrameIsRefused(t *testing.T) {
	wire := wireOf(&frame{kind: kindResponse, names: []string{"a"}, tensors: []backend.Tensor{number("y", 1)}})
	for size := headerSize; size < len(wire); size++ {
		cut := bytes.Clone(wire[:size])
		le.PutUint64(cut, uint64(size))
		if _, err := decodeFrame(backend.WrapBuffer(cut, nil)); err == nil {
			t.Errorf("%d of %d bytes were accepted", size, len(wire))
		}
	}
}
