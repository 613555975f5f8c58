package repository

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/repository/internal/config"
)

// sample returns one row of a tensor that a config describes: zeros, or a file's bytes.
func (m *Model) sample(name string, kind inference.DataType, dims []int64, folder, file string) (backend.Tensor, error) {
	if m.Config.GetMaxBatchSize() > 0 {
		dims = append([]int64{1}, dims...)
	}
	t := backend.Zeros(name, backend.DataType(kind), dims)
	if file == "" {
		return t, nil
	}
	path := filepath.Join(m.files.Dir, folder, file)
	data, err := os.ReadFile(path)
	if err != nil {
		return t, err
	}
	if t.Type != backend.Bytes { // Triton reads as much as it needs.
		data = data[:min(len(data), len(t.Data))]
	}
	if t.Data = data; t.Check() != nil {
		return t, fmt.Errorf("the bytes of %s do not fit %v %s: %w", path, t.Type, shapeText(dims), t.Check())
	}
	return t, nil
}

func (m *Model) initialState() (tensors []backend.Tensor, err error) {
	for i, state := range m.Config.GetSequenceBatching().GetState() {
		var file string
		for _, initial := range state.GetInitialState() {
			file = initial.GetDataFile()
		}
		t, err := m.sample(state.GetInputName(), state.GetDataType(), config.StateShape(state), "initial_state", file)
		if err != nil {
			return nil, &backend.ConfigError{Field: fmt.Sprintf("sequence_batching.state[%d].initial_state.data_file", i), Message: err.Error()}
		}
		tensors = append(tensors, t)
	}
	return tensors, nil
}

// warmUp runs the config's samples on an instance that is not in service yet.
func (m *Model) warmUp(ctx context.Context, instance backend.Instance) error {
	for i, sample := range m.Config.GetModelWarmup() {
		inputs, err := m.warmupInputs(sample)
		for range max(sample.GetCount(), 1) {
			if err == nil && sample.GetBatchSize() > 0 {
				err = m.runSample(ctx, instance, inputs, int(sample.GetBatchSize()))
			}
		}
		if err != nil {
			return &backend.ConfigError{Field: fmt.Sprintf("model_warmup[%d]", i), Message: fmt.Sprintf("failed to run warmup sample '%s': %v", sample.GetName(), err)}
		}
		if sample.GetBatchSize() == 0 {
			m.log.Warn(fmt.Sprintf("model_warmup[%d] is skipped, because its batch_size is 0", i))
		}
	}
	return nil
}

func (m *Model) warmupInputs(sample *inference.ModelWarmup) ([]backend.Tensor, error) {
	var declared, others []backend.Tensor // The others are the controls and states of a sequence.
	for _, name := range slices.Sorted(maps.Keys(sample.GetInputs())) {
		input := sample.GetInputs()[name]
		t, err := m.sample(name, input.GetDataType(), input.GetDims(), "warmup", input.GetInputDataFile())
		if err != nil {
			return nil, err
		}
		if input.GetRandomData() && t.Type != backend.Bytes && t.Type != backend.Bool {
			_, _ = rand.Read(t.Data) // It never fails.
		}
		if m.Config.GetSequenceBatching() != nil && find(m.signature.inputs, name) < 0 {
			others = append(others, t)
		} else {
			declared = append(declared, t)
		}
	}
	inputs, _, err := m.signature.checkInputs(declared)
	return append(inputs, others...), err
}

// warmups counts the sequences of warm-ups, whose ids lie just under the largest that every numeric control input can hold.
var warmups atomic.Uint64

func (m *Model) runSample(ctx context.Context, instance backend.Instance, inputs []backend.Tensor, rows int) error {
	results := make(chan error, rows)
	batch := make([]*backend.Request, rows)
	for i := range batch {
		var once sync.Once
		batch[i] = &backend.Request{Context: ctx, Inputs: inputs, Outputs: m.signature.outputNames}
		if m.Traits.Ensemble { // Its stateful steps are in service, and take only requests of a sequence.
			batch[i].Sequence = backend.Sequence{ID: backend.SequenceID{Number: math.MaxInt32 - warmups.Add(1)%(1<<20)}, Start: true, End: true}
		}
		batch[i].Sender = backend.SenderFunc(func(response backend.Response) {
			if response.Final || response.Reschedule || response.Err != nil || !m.Traits.Decoupled {
				once.Do(func() { results <- response.Err })
			}
		})
	}
	instance.Execute(batch)
	for range rows {
		select {
		case err := <-results:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
