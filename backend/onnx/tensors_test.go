package onnx

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nerite-server/nerite/backend"
	g "github.com/nerite-server/nerite/backend/onnx/internal/onnxtest"
)

func identity(spec string) []byte {
	return g.Model(g.Input("x "+spec), g.Output("y "+spec), g.Node("y = Identity x"))
}

func asY(t backend.Tensor) backend.Tensor { t.Name = "y"; return t }

func sample(t backend.DataType, shape []int64) backend.Tensor {
	count := int(elements(shape))
	if t == backend.Bytes {
		return backend.NewStrings("x", shape, []string{"späť", "", "\xff\xfe", "d", "e", "f"}[:count])
	}
	data := make([]byte, count*t.Size())
	for i := range data {
		if data[i] = byte(i + 1); t == backend.Bool {
			data[i] &= 1
		}
	}
	return backend.Tensor{Name: "x", Type: t, Shape: shape, Data: data}
}

func TestEveryDatatypeComesBackWholeAsMatrixEmptyAndScalar(t *testing.T) {
	for dataType := backend.Bool; dataType <= backend.BF16; dataType++ {
		t.Run(dataType.String(), func(t *testing.T) {
			r := serve(t, identity(fmt.Sprint(dataType, " [n m]")), "")
			for _, shape := range [][]int64{{2, 3}, {0, 3}, {3, 0}} {
				x := sample(dataType, shape)
				r.expect(r.infer(x), asY(x))
			}
			r = serve(t, identity(fmt.Sprint(dataType, " []")), "")
			x := sample(dataType, shape(1))
			r.expect(r.infer(x), asY(x))
		})
	}
}

func TestUnalignedInputIsReadRight(t *testing.T) {
	r := serve(t, g.Model(g.Input("x FP64 [2]"), g.Output("y FP64 [2]"), g.Node("y = Neg x")), "")
	x := tensor("x", shape(2), 1.5, -2)
	x.Data = append(make([]byte, 3, 64), x.Data...)[3:]
	r.expect(r.infer(x), tensor("y", shape(2), -1.5, 2))
}

func TestStringsKeepTheirNULs(t *testing.T) {
	r := serve(t, identity("BYTES [n 1]"), "")
	first := backend.NewStrings("x", shape(1, 1), []string{"\x00"})
	second := backend.NewStrings("x", shape(2, 1), []string{"b\x00c", "too long to be held in the string itself\x00\x00"})
	calls := []*call{r.call(first), r.call(second)}
	r.execute(calls...)
	r.expect(calls[0], asY(first))
	r.expect(calls[1], asY(second))
}

func TestBytesThatDisagreeWithTheShapeNeverReachTheRuntime(t *testing.T) {
	r := serve(t, identity("FP32 [n m]"), "")
	for _, dims := range [][]int64{{2, 2}, {1 << 32, 1 << 32}, {-1, -1}, {1 << 62, 1}} {
		mentions(t, r.infer(tensor("x", dims, float32(1))).err, "input 'x'")
	}
}

func TestOutputShapeMayDependOnTheData(t *testing.T) {
	r := serve(t, g.Model(g.Input("x FP32 [3]"), g.Output("y FP16 [n]"), g.Initializer(tensor("zero", nil, float32(0))),
		g.Node("keep = Greater x zero"), g.Node("kept = Compress x keep"), g.Node("y = Cast kept", g.To(backend.FP16))), "")
	want := tensor("y", shape(2), uint16(0x3c00), 0x4000)
	want.Type = backend.FP16
	r.expect(r.infer(tensor("x", shape(3), float32(1), -1, 2)), want)
	r.expect(r.infer(tensor("x", shape(3), float32(-1), -1, 0)), backend.Tensor{Name: "y", Type: backend.FP16, Shape: shape(0)})
}

func TestOnlyRequestedOutputsAreFetched(t *testing.T) {
	r := serve(t, g.Model(g.Input("x INT32 [n 1]"), g.Output("a INT32 [n 1]"), g.Output("b INT32 [n 1]"),
		g.Node("a = Neg x"), g.Node("b = Add x x")), "")
	c := r.call(tensor("x", shape(1, 1), int32(3)))
	c.Outputs = []string{"b"}
	r.execute(c)
	r.expect(c, tensor("b", shape(1, 1), int32(6)))
}

func TestInitializerIsTheDefaultOfAnOptionalInput(t *testing.T) {
	r := serve(t, g.Model(g.Input("x FP32 [2]"), g.Input("bias FP32 [2]"), g.Output("y FP32 [2]"), g.Node("y = Add x bias"),
		g.Initializer(tensor("bias", shape(2), float32(100), 200))),
		`input [{name: "x" data_type: TYPE_FP32 dims: 2}, {name: "bias" data_type: TYPE_FP32 dims: 2 optional: true}]`)
	x := tensor("x", shape(2), float32(1), 2)
	r.expect(r.infer(x, tensor("bias", shape(2), float32(10), 20)), tensor("y", shape(2), float32(11), 22))
	r.expect(r.infer(x), tensor("y", shape(2), float32(101), 202))
}

func TestExternalWeightsLoadBesideTheFileOrInItsFolder(t *testing.T) {
	weights := tensor("w", shape(2), float32(10), 20)
	file := g.Model(g.Input("x FP32 [2]"), g.Output("y FP32 [2]"), g.Node("y = Mul x w"), g.External(weights, "váhy.bin"))
	for _, folder := range []string{"", "model.onnx/"} {
		r := prepare(t, nil, "")
		r.write(folder+modelFile, file)
		mentions(t, r.open(), `"váhy.bin"`, "beside")
		r.write(folder+"váhy.bin", weights.Data)
		r.start().expect(r.infer(tensor("x", shape(2), float32(1), 2)), tensor("y", shape(2), float32(10), 40))
	}
}

func TestRetainedOutputsOutliveTheirInputsAndTheModel(t *testing.T) {
	r := prepare(t, g.Model(g.Input("x INT32 [2]"), g.Initializer(tensor("w", shape(2), int32(7), 8)), g.Node("y = Identity x"),
		g.Node("z = Neg x"), g.Output("w INT32 [2]"), g.Output("x INT32 [2]"), g.Output("y INT32 [2]"), g.Output("z INT32 [2]")), "")
	if err := r.open(); err != nil {
		t.Fatal(err)
	}
	instance, err := r.model.Initialize(t.Context(), backend.InstanceSpec{})
	if err != nil {
		t.Fatal(err)
	}
	x := tensor("x", shape(2), int32(1), 2)
	var kept []backend.Tensor
	c := r.call(x)
	c.Sender = backend.SenderFunc(func(response backend.Response) { kept = response.Outputs; backend.Retain(kept) })
	instance.Execute([]*backend.Request{&c.Request})
	copy(x.Data, bytes.Repeat([]byte{9}, 8))
	r.executeOn(instance, r.call(x))
	if err := instance.Finalize(context.Background()); err != nil || r.model.Close() != nil {
		t.Fatal(err)
	}
	r.expect(&call{results: kept}, tensor("w", shape(2), int32(7), 8), tensor("x", shape(2), int32(1), 2),
		tensor("y", shape(2), int32(1), 2), tensor("z", shape(2), int32(-1), -2))
	backend.Release(kept)
}

func TestOverwritingTheFilesOfAServedModelChangesNothing(t *testing.T) {
	scratch := t.TempDir()
	weights := backend.NewTensor("w", shape(8192), slices.Repeat([]float32{5}, 8192))
	r := prepare(t, g.Model(g.Input("x INT64 [1]"), g.Output("y FP32 [1]"), g.Node("y = Gather w x"), g.External(weights, "data/w.bin")), "")
	r.write("data/w.bin", weights.Data)
	t.Setenv("TMPDIR", scratch)
	r.start()
	for _, content := range [][]byte{make([]byte, len(weights.Data)), nil} {
		r.write("data/w.bin", content)
		r.write(modelFile, content)
		r.expect(r.infer(tensor("x", shape(1), int64(8000))), tensor("y", shape(1), float32(5)))
	}
	if left, err := os.ReadDir(scratch); len(left) > 0 || err != nil {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestExternalWeightsLoadInPlaceWhereNothingCanBeWritten(t *testing.T) {
	weights := tensor("w", shape(1), float32(3))
	r := prepare(t, g.Model(g.Input("x FP32 [1]"), g.Output("y FP32 [1]"), g.Node("y = Mul x w"), g.External(weights, "w.bin")), "")
	r.write("w.bin", weights.Data)
	t.Setenv("TMPDIR", filepath.Join(r.spec.VersionDir, "absent"))
	r.start().expect(r.infer(tensor("x", shape(1), float32(2))), tensor("y", shape(1), float32(6)))
	mentions(t, r.logs.All(), "TMPDIR", "absent")
}

func elements(shape []int64) int64 {
	count, _ := backend.Elements(shape)
	return count
}
