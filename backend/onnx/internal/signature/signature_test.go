package signature_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nerite-server/nerite/backend"
	g "github.com/nerite-server/nerite/backend/onnx/internal/onnxtest"
	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
)

func read(t *testing.T, dir string, file []byte) (*signature.Signature, error) {
	t.Helper()
	path := filepath.Join(dir, "model.onnx")
	if err := os.WriteFile(path, file, 0o644); err != nil {
		t.Fatal(err)
	}
	return signature.Read(path)
}

func describe(values []signature.Value) (lines []string) {
	for _, v := range values {
		lines = append(lines, fmt.Sprint(v.Name, " ", v.Type, " ", v.ShapeText(), " scalar=", v.Scalar(), " optional=", v.Optional, " ", v.Unservable))
	}
	return lines
}

func example(weights int64) []byte {
	named := func(name string, kind g.Part) g.Part {
		return slices.Concat(g.Field(1, g.Part(name)), g.Field(2, kind))
	}
	tensorOf := func(element int64) g.Part { return g.Field(1, g.Number(1, element)) }
	return g.Model(
		g.Initializer(backend.NewTensor("bias", []int64{weights}, make([]float32, weights))),
		g.Input("ids INT64 [batch -1 0 3]"), g.Input("bias FP32 [4]"), g.Field(11, named("maybe", g.Field(9, g.Field(1, tensorOf(1))))),
		g.Output("loss BF16 []"), g.Output("any BYTES"), g.Field(12, named("complex", tensorOf(14))), g.Field(12, named("map", g.Field(5))))
}

func TestReadsSymbolsDefaultsAndKindsPastTheWeights(t *testing.T) {
	file := example(100_000)
	got, err := read(t, t.TempDir(), file)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"ids INT64 [-1 (batch), -1, 0, 3] scalar=false optional=false ",
		"bias FP32 [4] scalar=false optional=true ",
		"maybe FP32 [] scalar=false optional=true ",
		"loss BF16 [] scalar=true optional=false ",
		"any BYTES [] scalar=false optional=false ",
		"complex INVALID [] scalar=false optional=false a tensor of ONNX element type 14",
		"map INVALID [] scalar=false optional=false a map",
	}
	if lines := describe(slices.Concat(got.Inputs, got.Outputs)); !slices.Equal(lines, want) || got.Bytes != int64(len(file)) {
		t.Errorf("got %q and %d bytes\nwant %q and %d", lines, got.Bytes, want, len(file))
	}
}

func TestInitializersOfOldFilesAreNotInputs(t *testing.T) {
	got, err := read(t, t.TempDir(), append(example(4), g.Number(1, 3)...))
	if err != nil || signature.Find(got.Inputs, "bias") != nil || signature.Find(got.Inputs, "ids") == nil {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestExternalWeightsCountOnce(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "w.bin"), make([]byte, 1000), 0o644); err != nil {
		t.Fatal(err)
	}
	file := g.Model(g.Output("a FP32"), g.External(backend.Tensor{Name: "a"}, "w.bin"), g.External(backend.Tensor{Name: "b"}, "w.bin"))
	if got, err := read(t, dir, file); err != nil || got.Bytes != int64(len(file))+1000 {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestWeightsOutsideTheFolderAreRefusedAlsoInASubgraph(t *testing.T) {
	branch := g.Field(5, g.Field(6, g.External(backend.Tensor{Name: "w"}, "../w.bin")))
	_, err := read(t, t.TempDir(), g.Model(g.Output("y FP32"), g.Node("y = If x", branch)))
	if !strings.Contains(fmt.Sprint(err), `"../w.bin", which is outside its folder`) {
		t.Errorf("got %v", err)
	}
}

func FuzzRead(f *testing.F) {
	whole := example(4)
	for end := 0; end <= len(whole); end += 7 {
		f.Add(whole[:end])
	}
	f.Add(whole)
	f.Add([]byte("\x3a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, file []byte) {
		got, err := read(t, dir, file)
		if err != nil {
			return
		}
		for _, v := range slices.Concat(got.Inputs, got.Outputs) {
			if (v.Type == 0) == (v.Unservable == "") || slices.ContainsFunc(v.Shape, func(dim int64) bool { return dim < -1 }) {
				t.Errorf("inconsistent value %+v", v)
			}
		}
	})
}
