package v2json

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/server/internal/service"
)

var limits = &service.Limits{JSONDepth: 100, Rank: 32, Tensors: 1024, Elements: 1 << 30}

func never() bool { return false }

func flatten(value any) []any {
	items, nested := value.([]any)
	if !nested {
		return []any{value}
	}
	var flat []any
	for _, item := range items {
		flat = append(flat, flatten(item)...)
	}
	return flat
}

// reference reads a tensor's data with the standard library.
func reference(data string, kind backend.DataType) (raw []byte, count int, ok bool) {
	decoder := json.NewDecoder(strings.NewReader(data))
	decoder.UseNumber()
	var value any
	if decoder.Decode(&value) != nil || !utf8.ValidString(data) {
		return nil, 0, false
	}
	items := flatten(value)
	for _, item := range items {
		var bits uint64
		var err error
		number, _ := item.(json.Number)
		switch text := string(number); kind {
		case backend.Bytes:
			element, isText := item.(string)
			if !isText {
				return nil, len(items), false
			}
			raw = append(raw, backend.NewStrings("", nil, []string{element}).Data...)
		case backend.Bool:
			if item == true {
				bits = 1
			} else if item != false {
				return nil, len(items), false
			}
		case backend.FP32, backend.FP64:
			var parsed float64
			if item == nil {
				text = "NaN"
			}
			parsed, err = strconv.ParseFloat(text, 8*kind.Size())
			if bits = math.Float64bits(parsed); kind == backend.FP32 {
				bits = uint64(math.Float32bits(float32(parsed)))
			}
		case backend.Int8, backend.Int16, backend.Int32, backend.Int64:
			var parsed int64
			parsed, err = strconv.ParseInt(text, 10, 8*kind.Size())
			bits = uint64(parsed)
		default:
			if text != "-0" {
				bits, err = strconv.ParseUint(text, 10, 8*kind.Size())
			}
		}
		if err != nil {
			return nil, len(items), false
		}
		raw = append(raw, binary.LittleEndian.AppendUint64(nil, bits)[:kind.Size()]...)
	}
	return raw, len(items), true
}

// FuzzJSONTensors holds the reader to the standard library, and the writer to the reader.
func FuzzJSONTensors(f *testing.F) {
	for kind := range uint8(14) {
		for _, data := range []string{
			`[1, -2, 0]`, `[[0.1,1e-7],[3.4028235e38,1E+2]]`, `[true,false]`, `["a","\u00e9\n","東"]`, `[18446744073709551615]`,
			`[-9223372036854775808]`, `[NaN,-Infinity]`, `[1.00000005960464477539062500001]`, `[16777217.0]`, `[0.000000000000000000001234]`, `7`, `[null,1]`,
		} {
			f.Add(data, kind, kind%2 == 0)
		}
	}
	f.Fuzz(func(t *testing.T, data string, pick uint8, dataFirst bool) {
		kind := backend.DataType(pick%14 + 1)
		want, count, valid := reference(data, kind)
		fields := []string{fmt.Sprintf(`"name":"x","datatype":"%v","shape":[%d]`, kind, count), `"data":` + data}
		if dataFirst {
			slices.Reverse(fields)
		}
		body := `{"inputs":[{` + strings.Join(fields, ",") + `}]}`
		var c service.Call
		defer c.Close()
		err := DecodeInfer(&c, []byte(body), nil, nil, limits, never)
		if err == nil && !json.Valid([]byte(strings.NewReplacer("NaN", "0", "Infinity", "0").Replace(body))) && !strings.Contains(body, `\`) {
			t.Fatalf("accepted %s, which is not JSON", body)
		}
		if !json.Valid([]byte(data)) || backend.CodeOf(err) == backend.TooLarge {
			return
		}
		if kind != backend.FP16 && kind != backend.BF16 && ((err == nil) != valid || valid && !bytes.Equal(c.Inputs[0].Data, want)) {
			t.Fatalf("%s gave %v and %v; the standard library gives %v and %x", body, err, c.Inputs, valid, want)
		}
		if err == nil {
			written := append(appendElements([]byte("["), &c.Inputs[0]), ']')
			again, s := backend.Tensor{Type: kind}, newScanner(written, limits)
			if s.data(&again, int64(count), false); s.err != nil || !bytes.Equal(again.Data, c.Inputs[0].Data) {
				t.Fatalf("%s was written as %s, which reads as %x (%v)", data, written, again.Data, s.err)
			}
		}
	})
}

// FuzzBinaryFraming checks that every byte of a tail that is accepted belongs to exactly one input, in order.
func FuzzBinaryFraming(f *testing.F) {
	input := func(name string, size any) string {
		return fmt.Sprintf(`{"name":%q,"datatype":"UINT8","shape":[2],"parameters":{"binary_data_size":%v}}`, name, size)
	}
	f.Add(`{"inputs":[`+input("a", 2)+`,`+input("b", 2)+`],"outputs":[{"name":"y","parameters":{"binary_data":true}}]}`, []byte("abcd"))
	f.Add(`{"id":"r","parameters":{"a":1.5},"inputs":[`+input("a", -1)+`]}`, []byte("ab"))
	f.Add(`{"inputs":[`+input("a", "18446744073709551615")+`,{"name":"b","datatype":"BYTES","shape":[1],"data":["x"]}]}`, []byte("ab"))
	f.Fuzz(func(t *testing.T, header string, tail []byte) {
		freed := false
		owner := backend.WrapBuffer(tail, func() { freed = true })
		var c service.Call
		err := DecodeInfer(&c, []byte(header), tail, owner, limits, never)
		var joined []byte
		for _, input := range c.Inputs {
			if input.Buffer == owner {
				joined = append(joined, input.Data...)
			}
		}
		if err == nil && !bytes.Equal(joined, tail) {
			t.Fatalf("the inputs of %s hold %x of the tail %x", header, joined, tail)
		}
		if code := backend.CodeOf(err); err != nil && code != backend.InvalidArgument && code != backend.TooLarge {
			t.Fatalf("%s is blamed on the server: %v", header, err)
		}
		if c.Close(); freed {
			t.Fatal("the body was freed under its owner")
		}
		if owner.Release(); !freed {
			t.Fatal("the body is still held")
		}
	})
}
