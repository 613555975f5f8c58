package onnx

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/x448/float16"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

const (
	padInputs   = "pad_inputs"
	trimOutputs = "trim_outputs"
)

// padding is what the two parameters say.
type padding backend.Padding

// An entry is one of a parameter's list, such as "input_ids axis=1 value=0".
type entry struct {
	name, value string
	axis        int
}

func parseEntry(text string, hasValue bool) (e entry, err error) {
	words := strings.Fields(text)
	if len(words) == 0 {
		return e, errors.New("has an empty entry; expected names with commas between them")
	}
	e = entry{name: words[0], value: "0", axis: 1}
	for _, word := range words[1:] {
		switch key, value, _ := strings.Cut(word, "="); {
		case key == "axis":
			if e.axis, err = parseNumber(value, math.MaxInt8); err != nil {
				return e, fmt.Errorf("the axis of '%s' %w", e.name, err)
			}
		case key == "value" && hasValue:
			e.value = value
		default:
			return e, fmt.Errorf("has %q after '%s'; expected a comma, axis=N or, for an input, value=N", word, e.name)
		}
	}
	return e, nil
}

// checkAxis returns why a tensor cannot be padded or trimmed as the entry says.
func (e entry) checkAxis(kind inference.DataType, dims []int64) error {
	if backend.DataType(kind) == backend.Bytes {
		return fmt.Errorf("'%s' holds strings; only numbers and booleans are padded and trimmed", e.name)
	}
	if e.axis < 1 || e.axis > len(dims) || dims[e.axis-1] != -1 {
		return fmt.Errorf("'%s' has dims %s, and axis %d is not a -1 among them; the batch is axis 0", e.name, shapeText(dims), e.axis)
	}
	return nil
}

// readPadding needs a completed config.
func readPadding(config *inference.ModelConfig, found *findings) padding {
	p := padding{Axes: map[string]int{}, Fill: map[string][]byte{}, Trim: map[string][]int{}}
	before := len(found.errs)
	read := func(key string, add func(*inference.ModelConfig, entry) error) {
		list := config.Parameters[key].GetStringValue()
		if strings.TrimSpace(list) == "" {
			return
		}
		for text := range strings.SplitSeq(list, ",") {
			e, err := parseEntry(text, key == padInputs)
			if err == nil {
				err = add(config, e)
			}
			if err != nil {
				found.refuse("parameters["+key+"]", "%v", err)
			}
		}
	}
	read(padInputs, p.addInput)
	read(trimOutputs, p.addOutput)
	if len(found.errs) == before {
		p.check(config, found)
	}
	return p
}

func (p padding) addInput(config *inference.ModelConfig, e entry) (err error) {
	i := slices.IndexFunc(config.Input, func(input *inference.ModelInput) bool { return input.Name == e.name })
	switch {
	case i < 0:
		return fmt.Errorf("names '%s', which is not an input of the config", e.name)
	case p.Fill[e.name] != nil:
		return fmt.Errorf("names '%s' twice; an input is padded along one axis", e.name)
	case config.Input[i].AllowRaggedBatch:
		return fmt.Errorf("names '%s', which has allow_ragged_batch; write one of the two", e.name)
	}
	if err := e.checkAxis(config.Input[i].DataType, modelDims(config.Input[i])); err != nil {
		return err
	}
	kind := backend.DataType(config.Input[i].DataType)
	if p.Fill[e.name], err = parseElement(e.value, kind); err != nil {
		return fmt.Errorf("the value of '%s' is %q; expected one that %v can hold", e.name, e.value, kind)
	}
	p.Axes[e.name] = e.axis
	return nil
}

func (p padding) addOutput(config *inference.ModelConfig, e entry) error {
	i := slices.IndexFunc(config.Output, func(output *inference.ModelOutput) bool { return output.Name == e.name })
	if i < 0 {
		return fmt.Errorf("names '%s', which is not an output of the config", e.name)
	}
	if !slices.Contains(p.Trim[e.name], e.axis) {
		p.Trim[e.name] = append(p.Trim[e.name], e.axis)
	}
	return e.checkAxis(config.Output[i].DataType, modelDims(config.Output[i]))
}

// check makes sure that no padding can reach a client.
func (p padding) check(config *inference.ModelConfig, found *findings) {
	switch d := config.GetDynamicBatching(); {
	case len(p.Axes) == 0:
		if len(p.Trim) > 0 {
			found.refuse("parameters["+trimOutputs+"]", "nothing is padded; list the inputs in %s", padInputs)
		}
		return
	case len(config.BatchInput)+len(config.BatchOutput) > 0:
		found.refuse("parameters["+padInputs+"]", "cannot be combined with batch_input or batch_output")
	case d == nil || d.PreserveOrdering || config.MaxBatchSize < 2:
		found.warn("the parameter %q has no effect: it needs dynamic_batching without preserve_ordering, and a max_batch_size above 1", padInputs)
	}
	for _, output := range config.Output {
		for i, dim := range modelDims(output) {
			if dim == -1 && !slices.Contains(p.Trim[output.Name], i+1) {
				found.refuse("parameters["+trimOutputs+"]", "axis %d of the output '%s' varies, so padding could reach clients; "+
					`list "%[2]s axis=%[1]d" if that is the padded length, or else give its size in dims`, i+1, output.Name)
			}
		}
	}
}

// parseElement returns the bytes of one element.
func parseElement(text string, kind backend.DataType) (element []byte, err error) {
	var bits uint64
	var number float64
	switch kind {
	case backend.Bool:
		var on bool
		if on, err = parseBool(text); on {
			bits = 1
		}
	case backend.Int8, backend.Int16, backend.Int32, backend.Int64:
		var signed int64
		signed, err = strconv.ParseInt(text, 10, 8*kind.Size())
		bits = uint64(signed)
	case backend.FP64:
		number, err = strconv.ParseFloat(text, 64)
		bits = math.Float64bits(number)
	case backend.FP32, backend.BF16: // The second is the upper half of the first.
		number, err = strconv.ParseFloat(text, 32)
		bits = uint64(math.Float32bits(float32(number)) >> (32 - 8*kind.Size()))
	case backend.FP16:
		number, err = strconv.ParseFloat(text, 32)
		half := float16.Fromfloat32(float32(number))
		if bits = uint64(half.Bits()); half.IsInf(0) && !math.IsInf(number, 0) {
			err = strconv.ErrRange
		}
	default:
		bits, err = strconv.ParseUint(text, 10, 8*kind.Size())
	}
	return binary.LittleEndian.AppendUint64(nil, bits)[:kind.Size()], err
}
