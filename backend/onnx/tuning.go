package onnx

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/nerite-server/nerite/backend/onnx/internal/ort"
	"github.com/nerite-server/nerite/internal/memory"
	"github.com/nerite-server/nerite/proto/inference"
)

const (
	mostThreads = 1024
	mostRows    = math.MaxInt32

	arenaShrinkage = "memory.enable_memory_arena_shrinkage"
)

// tuning is what a config says about how the model runs.
type tuning struct {
	// session has no Threads unless the user chose them, and no Providers.
	session ort.Options
	accelerators
	parallel bool
	// shrink holds the devices whose arenas give memory back after each run.
	shrink  map[int]bool
	padding padding
}

func readTuning(config *inference.ModelConfig, s settings, cores int, found *findings) tuning {
	t := tuning{accelerators: accelerators{cuda: map[string]string{}}}
	t.session.Entries = map[string]string{}
	t.session.NoArena = memory.Frugal() // An arena keeps what the largest batch took, until the model is unloaded.
	t.session.OpLibraries = config.GetModelOperations().GetOpLibraryFilename()
	t.readOptimization(config.GetOptimization(), found)
	for _, key := range slices.Sorted(maps.Keys(config.GetParameters())) {
		switch err := t.set(key, config.GetParameters()[key].GetStringValue()); {
		case errors.Is(err, errUnknownParameter):
			found.warn("the parameter %q has no effect on an ONNX model", key)
		case err != nil:
			found.refuse("parameters["+key+"]", "%v", err)
		}
	}
	t.session.Threads = cmp.Or(t.session.Threads, s.threads)
	if t.parallel {
		// ONNX Runtime's own defaults would be the machine's cores, whatever the quota.
		t.session.Threads = cmp.Or(t.session.Threads, cores)
		t.session.BranchThreads = cmp.Or(t.session.BranchThreads, s.branchThreads, cores)
	} else {
		if t.session.BranchThreads > 1 {
			found.warn(`the parameter "inter_op_thread_count" has no effect unless "execution_mode" is "1"`)
		}
		t.session.BranchThreads = 0
	}
	return t
}

var errUnknownParameter = errors.New("unknown parameter")

func (t *tuning) set(key, value string) (err error) {
	var on bool
	switch key {
	case "intra_op_thread_count":
		t.session.Threads, err = parseNumber(value, mostThreads)
	case "inter_op_thread_count":
		t.session.BranchThreads, err = parseNumber(value, mostThreads)
	case "execution_mode":
		var mode string
		mode, err = parseChoice(value, "sequential", "parallel")
		t.parallel = mode == "parallel"
	case "enable_mem_arena":
		on, err = parseBool(value)
		t.session.NoArena = !on
	case "enable_mem_pattern":
		on, err = parseBool(value)
		t.session.NoPattern = !on
	case arenaShrinkage:
		t.shrink, err = parseArenas(value)
	case "session.use_device_allocator_for_initializers", "session.disable_cpu_ep_fallback",
		"session.intra_op.allow_spinning", "session.inter_op.allow_spinning", "session.force_spinning_stop":
		t.session.Entries[key], err = parseBit(value)
	case "cudnn_conv_algo_search":
		t.cuda[key], err = parseChoice(value, "EXHAUSTIVE", "HEURISTIC", "DEFAULT")
	case "arena_extend_strategy":
		t.cuda[key], err = parseChoice(value, "kNextPowerOfTwo", "kSameAsRequested")
	case "do_copy_in_default_stream":
		t.cuda[key], err = parseBit(value)
	case memoryLimit:
		t.cuda[key], err = parseBytes(value)
	case padInputs, trimOutputs: // They are read once the config is complete.
	default:
		return errUnknownParameter
	}
	return err
}

func (t *tuning) readOptimization(policy *inference.ModelOptimizationPolicy, found *findings) {
	switch level := policy.GetGraph().GetLevel(); level {
	case 0:
	case -1:
		t.session.Level = ort.LevelBasic
	case 1:
		t.session.Level = ort.LevelExtended
	case 2:
		t.session.Level = ort.LevelNone
	default:
		found.warn("optimization.graph.level %d is taken as 0, all optimizations; the others are -1 (basic), 1 (extended) and 2 (none)", level)
	}
	if cuda := policy.GetCuda(); cuda.GetGraphs() || cuda.GetBusyWaitEvents() || len(cuda.GetGraphSpec()) > 0 || cuda.GetOutputCopyStream() {
		found.warn("optimization.cuda has no effect on an ONNX model")
	}
	t.readAccelerators(policy.GetExecutionAccelerators(), found)
}

func parseArenas(list string) (map[int]bool, error) {
	devices := map[int]bool{}
	for arena := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ';' || r == ' ' }) {
		kind, text, _ := strings.Cut(arena, ":")
		number, err := parseNumber(cmp.Or(text, "0"), math.MaxInt16)
		if err != nil || kind != "cpu" && kind != "gpu" {
			return nil, fmt.Errorf(`is %q; expected a list of devices, such as "cpu:0;gpu:0"`, list)
		}
		if kind == "cpu" {
			number = cpu
		}
		devices[number] = true
	}
	return devices, nil
}

func parseNumber(text string, most int) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 0 || n > most {
		return 0, fmt.Errorf("is %q; expected a whole number from 0 to %d", text, most)
	}
	return n, nil
}

// parseChoice returns the choice that text gives the number of.
func parseChoice(text string, choices ...string) (string, error) {
	n, err := parseNumber(text, len(choices)-1)
	if err != nil {
		return "", fmt.Errorf("%w (%s)", err, strings.Join(choices, ", "))
	}
	return choices[n], nil
}

func parseBool(text string) (bool, error) {
	bit, err := parseBit(text)
	return bit == "1", err
}

// parseBit turns Triton's spellings of a boolean into ONNX Runtime's.
func parseBit(text string) (string, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "1", "true", "on":
		return "1", nil
	case "0", "false", "off":
		return "0", nil
	}
	return "", fmt.Errorf("is %q; expected 1 or 0", text)
}
