package python

import (
	"context"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

const (
	mlserverAdapter = "mlserver"
	// A runtime's predict is a coroutine, and this many may be under way in one worker.
	mlserverInFlight = 128
)

// description is what a loaded runtime says of itself.
type description struct {
	MaxBatchSize    int `json:"max_batch_size"`
	Inputs, Outputs []describedTensor
}

type describedTensor struct {
	Name, Datatype string
	Shape          []int64
}

func (t describedTensor) dataType() inference.DataType {
	parsed, _ := backend.ParseDataType(t.Datatype)
	return inference.DataType(parsed)
}

// dims returns the shape, with [1] for a scalar, because a config cannot declare an empty one.
func (t describedTensor) dims() []int64 {
	if len(t.Shape) == 0 {
		return []int64{1}
	}
	return t.Shape
}

// openMLServer loads the runtime at once, because its load method may declare its tensors.
func (m *model) openMLServer(ctx context.Context) error {
	m.adapter = mlserverAdapter
	w, err := startWorker(ctx, m)
	if err != nil {
		return err
	}
	m.preloaded <- w
	var described description
	if err := w.call(ctx, w.work, "describe", nil, &described); err != nil {
		return err
	}
	m.inFlight = max(mlserverInFlight, 2*described.MaxBatchSize)
	if config := m.spec.Config; len(config.GetInput())+len(config.GetOutput()) == 0 {
		for _, t := range described.Inputs {
			config.Input = append(config.Input, &inference.ModelInput{Name: t.Name, DataType: t.dataType(), Dims: t.dims()})
		}
		for _, t := range described.Outputs {
			config.Output = append(config.Output, &inference.ModelOutput{Name: t.Name, DataType: t.dataType(), Dims: t.dims()})
		}
	}
	return nil
}

// Unchecked reports whether the config's tensors are metadata only, as they are in MLServer.
func (m *model) Unchecked() bool { return m.adapter == mlserverAdapter }
