package doctor

import (
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/internal/gpu"
)

// AtStart refuses a server that was promised a GPU it cannot use, and warns one that could have had
// one. It does not wait for a model, which may be loaded much later.
func AtStart(onnx Runtime, device string, log *zap.Logger) error {
	if device == "cpu" {
		return nil
	}
	required := device == "cuda"
	refuse := required
	_, err := gpu.Count()
	if err == nil {
		// Python models bring their own CUDA, so a runtime for the CPU is refused only by an ONNX model.
		var installed bool
		installed, err = onnx.CheckCUDA(required)
		refuse = required && installed
	} else if !required && !errors.Is(err, gpu.ErrUnusable) {
		return nil
	}
	switch {
	case err == nil:
	case refuse:
		return fmt.Errorf("--device=cuda needs a GPU, but %w", err)
	default:
		log.Warn(fmt.Sprintf("the machine has a GPU, but ONNX models cannot use it, because %v", err))
	}
	return nil
}
