package config

import (
	"fmt"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

func (c *checker) preferredSizes(field string, sizes []int32) {
	limit := c.config.GetMaxBatchSize()
	for _, size := range sizes {
		c.require(size > 0 && (size <= limit || c.partial && limit == 0), field+".preferred_batch_size",
			"has %d; write sizes from 1 to max_batch_size, which is %d", size, limit)
	}
}

func (c *checker) dynamicBatching() {
	const field = "dynamic_batching"
	d := c.config.GetDynamicBatching()
	c.preferredSizes(field, d.GetPreferredBatchSize())
	levels := d.GetPriorityLevels()
	c.require(levels == 0 || d.GetDefaultPriorityLevel() >= 1 && d.GetDefaultPriorityLevel() <= levels,
		field+".default_priority_level", "default priority level must be in range [1, %d] for %s, but is %d; write a level from 1 to priority_levels",
		levels, c.name(), d.GetDefaultPriorityLevel())
	delays := func(p *inference.ModelQueuePolicy) bool {
		return p.GetTimeoutAction() == inference.ModelQueuePolicy_DELAY && p.GetDefaultTimeoutMicroseconds() > 0
	}
	reorders := delays(d.GetDefaultQueuePolicy())
	for level, policy := range d.GetPriorityQueuePolicy() {
		c.require(level >= 1 && level <= levels, fmt.Sprintf("%s.priority_queue_policy[%d]", field, level),
			"priority queue policy must have priority level in range [1, %d] for %s; write a key from 1 to priority_levels", levels, c.name())
		reorders = reorders || delays(policy)
	}
	c.require(!d.GetPreserveOrdering() || !reorders, field+".preserve_ordering",
		"Queue policy can not have DELAY as timeout action when 'preserve_ordering' is true for %s, as that changes the order; keep one of them", c.name())
	c.require(!d.GetPreserveOrdering() || levels <= 1, field+".preserve_ordering",
		"Only one priority level is allowed when 'preserve_ordering' is true for %s, as priorities change the order; keep one of them", c.name())
}

func (c *checker) sequenceBatching() {
	const field = "sequence_batching"
	s := c.config.GetSequenceBatching()
	c.preferredSizes(field+".oldest", s.GetOldest().GetPreferredBatchSize())
	c.require(s.GetOldest().GetMaxCandidateSequences() >= 0, field+".oldest.max_candidate_sequences",
		"is negative; write how many sequences an instance holds")
	share := s.GetDirect().GetMinimumSlotUtilization()
	c.require(share >= 0 && share <= 1, field+".direct.minimum_slot_utilization", "is %v; write a share from 0 to 1", share)

	inputs := map[string]bool{}
	for _, input := range c.config.GetInput() {
		inputs[input.GetName()] = true
	}
	claim := func(field, name string) {
		c.require(name != "", field, "is missing; write the name of the model's input")
		c.require(!inputs[name], field, "%q is an input already; the server supplies it, so declare it only here", name)
		inputs[name] = name != ""
	}
	kinds := map[inference.ModelSequenceBatching_Control_Kind]bool{}
	for i, input := range s.GetControlInput() {
		field := fmt.Sprintf("%s.control_input[%d]", field, i)
		if slices.ContainsFunc(s.GetControlInput()[:i], func(other *inference.ModelSequenceBatching_ControlInput) bool {
			return other.GetName() == input.GetName()
		}) {
			c.require(false, field+".name", "sequence batching control tensor '%s' is specified for multiple control kinds for %s; give each its own",
				input.GetName(), c.name())
		} else {
			claim(field+".name", input.GetName())
		}
		c.require(len(input.GetControl()) == 1, field, "has %d controls; write exactly one", len(input.GetControl()))
		for _, control := range input.GetControl() {
			c.require(!kinds[control.GetKind()], field+".control.kind", "sequence batching specifies multiple %v tensors for %s; keep one", control.GetKind(), c.name())
			kinds[control.GetKind()] = true
			c.control(field+".control", control)
		}
	}
	outputs := map[string]bool{}
	for i, state := range s.GetState() {
		field, name := fmt.Sprintf("%s.state[%d]", field, i), state.GetOutputName()
		claim(field+".input_name", state.GetInputName())
		c.require(name != "" && !outputs[name], field+".output_name", "is %q; each state needs an output of its own", name)
		outputs[name] = true
		c.state(field, state)
	}
}

func (c *checker) control(field string, control *inference.ModelSequenceBatching_Control) {
	lengths := []int{len(control.GetInt32FalseTrue()), len(control.GetFp32FalseTrue()), len(control.GetBoolFalseTrue())}
	slices.Sort(lengths)
	if control.GetKind() != inference.ModelSequenceBatching_Control_CONTROL_SEQUENCE_CORRID {
		c.require(slices.Equal(lengths, []int{0, 0, 2}), field, "sequence batching must specify either 'int32_false_true', 'fp32_false_true' or 'bool_false_true' for %v for %s; "+
			"write one pair of values, such as int32_false_true: [0, 1]", control.GetKind(), c.name())
		return
	}
	allowed := []inference.DataType{
		inference.DataType_TYPE_UINT64, inference.DataType_TYPE_INT64, inference.DataType_TYPE_UINT32,
		inference.DataType_TYPE_INT32, inference.DataType_TYPE_STRING,
	}
	c.require(lengths[2] == 0 && slices.Contains(allowed, control.GetDataType()), field,
		"%v takes no false and true values, and a data_type out of %v", control.GetKind(), allowed)
}

func (c *checker) state(field string, state *inference.ModelSequenceBatching_State) {
	c.dataType(field, "the state", state.GetDataType())
	c.dims(field+".dims", "the state's dimension", state.GetDims())
	c.fixedDims(field+".dims", StateShape(state))
	c.require(len(state.GetInitialState()) <= 1, field+".initial_state", "is given more than once; keep one")
	for _, initial := range state.GetInitialState() {
		field := field + ".initial_state"
		c.require(initial.GetDataType() == state.GetDataType(), field+".data_type",
			"is %v; write the state's own, %v", initial.GetDataType(), state.GetDataType())
		c.require(backend.Fits(state.GetDims(), initial.GetDims()), field+".dims",
			"is %v; write a shape that fits the state's %v", initial.GetDims(), state.GetDims())
		c.require(initial.GetStateData() != nil, field, "has no data; add zero_data: true or data_file")
		c.localFile(field+".data_file", initial.GetDataFile())
	}
}

// StateShape returns the shape of a state at the start of a sequence, without the batch dimension.
func StateShape(state *inference.ModelSequenceBatching_State) []int64 {
	if initial := state.GetInitialState(); len(initial) > 0 {
		return initial[0].GetDims()
	}
	shape := make([]int64, len(state.GetDims()))
	for i, dim := range state.GetDims() {
		shape[i] = max(dim, 1)
	}
	return shape
}
