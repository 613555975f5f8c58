package v2json

import (
	"math"
	"math/big"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/server/internal/service"
)

func decode(body string) (*service.Call, error) {
	c := &service.Call{}
	return c, DecodeInfer(c, []byte(body), nil, nil, limits, never)
}

func tensor(datatype, shape, data string) string {
	return `{"inputs":[{"name":"x","datatype":"` + datatype + `","shape":` + shape + `,"data":` + data + `}]}`
}

func TestFloat32RoundsCorrectlyNextToMidpoints(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20000 {
		low := float32(math.Pow(10, random.Float64()*24-8))
		middle := (float64(low) + float64(math.Nextafter32(low, math.MaxFloat32))) / 2
		text := big.NewFloat(middle).Text('e', 14+random.IntN(6))
		s := newScanner([]byte(text), limits)
		var n number
		s.number(&n)
		want, _ := strconv.ParseFloat(text, 32)
		if got, ok := n.float32(); !ok || got != float32(want) {
			t.Fatalf("%s read as %v, want %v", text, got, float32(want))
		}
	}
}

func TestHalfPrecisionRoundsToNearest(t *testing.T) {
	for datatype, want := range map[string][]uint16{
		"FP16": {0x3c00, 0x2e66, 0x7bff, 0xfc00}, "BF16": {0x3f80, 0x3dcd, 0x4780, 0xff80},
	} {
		c, err := decode(tensor(datatype, "[4]", "[1, 0.1, 65504, -Infinity]"))
		if err != nil {
			t.Fatal(err)
		}
		if got := backend.Values[uint16](&c.Inputs[0]); !slices.Equal(got, want) {
			t.Errorf("%s: got %x, want %x", datatype, got, want)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for body, want := range map[string]string{
		tensor("INT8", "[2]", "[1, 128]"):                  `input 'x': element 1 begins "128]}]}"; expected a whole number in the range of INT8`,
		tensor("UINT64", "[1]", "[-1]"):                    "range of UINT64",
		tensor("FP16", "[1]", "[70000]"):                   "range of FP16",
		tensor("FP32", "[1]", "[1e39]"):                    "range of FP32",
		tensor("FP32", "[2,2]", "[[1,2],[3]]"):             "[2 2] takes 4 elements, but there are 3",
		tensor("BYTES", "[1]", "[\"caf\xe9\"]"):            "not UTF-8",
		tensor("FLOAT", "[1]", "[1]"):                      `invalid datatype "FLOAT" for input 'x'`,
		tensor("FP32", "[1.5]", "[1]"):                     "a whole number in 'shape'",
		tensor("FP32", "[1]", "[1]") + "}":                 "expected the end of the text",
		`{'inputs': []}`:                                   "a key in double quotes",
		"\xff\xfe{\x00":                                    "must be UTF-8",
		`{"inputs":[],"parameters":{"sequence_id":[1]}}`:   "parameter 'sequence_id' has invalid type",
		`{"inputs":[{"name":"x","shape":[1],"data":[1]}]}`: "'datatype' of input 'x': it is missing",
		`{"inputs":[{"name":"x","datatype":"INT8","shape":[1],"data":[1],"datatype":"INT64"}]}`: `has "datatype" twice`,
	} {
		if _, err := decode(body); err == nil || !strings.Contains(err.Error(), want) || backend.CodeOf(err) != backend.InvalidArgument {
			t.Errorf("%q: got %v, want a client's error with %q", body, err, want)
		}
	}
}

func TestBodyAsEditorsSaveItReadsTheSame(t *testing.T) {
	clean := tensor("INT32", "[2]", "[1,2]")
	for _, body := range []string{
		"\uFEFF" + clean + "\r\n", strings.ReplaceAll(clean, ",", ",\r\n\t"),
		`{"id":null,"outputs":null,"extra":{"a":[]},"inputs":[{"data":[1,2],"parameters":null,"shape":[2],"datatype":"INT32","n\u0061me":"x"}]}`,
	} {
		c, err := decode(body)
		if err != nil || c.Inputs[0].Name != "x" || !slices.Equal(backend.Values[int32](&c.Inputs[0]), []int32{1, 2}) {
			t.Errorf("%q: got %v, %v", body, c.Inputs, err)
		}
	}
}

func TestShapeThatClaimsMoreThanWasSentAllocatesNothing(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := decode(tensor("FP64", "[1000000000]", "[1]"))
	runtime.ReadMemStats(&after)
	if spent := after.TotalAlloc - before.TotalAlloc; err == nil || spent > 1<<16 {
		t.Errorf("allocated %d bytes, with the error %v", spent, err)
	}
}

func TestParametersKeepTheirTypesBothWays(t *testing.T) {
	const parameters = `"parameters":{"a":-1,"b":18446744073709551615,"c":2.0,"d":"\"<\n","e":true}`
	c, err := decode(`{"inputs":[],` + parameters + `}`)
	if err != nil {
		t.Fatal(err)
	}
	text, _, err := AppendInfer(nil, c, &backend.Response{Parameters: c.Parameters}, nil)
	if err != nil || !strings.Contains(string(text), parameters) {
		t.Errorf("got %s, %v; want it to hold %s", text, err, parameters)
	}
}

func TestBytesThatAreNotTextAreRefusedInJSON(t *testing.T) {
	response := &backend.Response{Outputs: []backend.Tensor{backend.NewStrings("y", []int64{1}, []string{"\xff"})}}
	if _, _, err := AppendInfer(nil, &service.Call{}, response, nil); err == nil || !strings.Contains(err.Error(), "binary_data") {
		t.Errorf("got %v, want advice to ask for binary data", err)
	}
}

func TestNullIsNaNInEveryFloatType(t *testing.T) {
	for _, datatype := range []string{"FP16", "BF16", "FP32", "FP64"} {
		c, err := decode(tensor(datatype, "[2]", "[null, 1]"))
		if err != nil || string(appendElements([]byte("["), &c.Inputs[0])) != "[NaN,1" {
			t.Errorf("%s: got %v, %v", datatype, c.Inputs, err)
		}
	}
}

func TestNestedParameterOfATensorIsTextForATritonModel(t *testing.T) {
	c, err := decode(`{"inputs":[{"name":"x","datatype":"BYTES","shape":[1],"data":"hi","parameters":{"a":{"b":[1]}}}]}`)
	if err != nil || c.Inputs[0].Parameters["a"] != `{"b":[1]}` || string(c.Inputs[0].Strings()[0]) != "hi" {
		t.Errorf("got %v, %v", c.Inputs, err)
	}
}

func TestOrdinaryRequestDoesNotLookAtItsModel(t *testing.T) {
	asked := false
	err := DecodeInfer(&service.Call{}, []byte(tensor("FP32", "[2]", "[1,NaN]")), nil, nil, limits, func() bool { asked = true; return true })
	if err != nil || asked {
		t.Errorf("got %v, and asked is %v", err, asked)
	}
}
