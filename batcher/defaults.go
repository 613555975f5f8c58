package batcher

import (
	"cmp"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

// FillDefaults writes out what Triton assumes where a config is silent about scheduling.
func FillDefaults(config *inference.ModelConfig) {
	size := config.GetMaxBatchSize()
	if d := config.GetDynamicBatching(); d != nil && len(d.PreferredBatchSize) == 0 && size > 0 {
		d.PreferredBatchSize = []int32{size}
	}
	if s := config.GetSequenceBatching(); s != nil {
		s.MaxSequenceIdleMicroseconds = cmp.Or(s.MaxSequenceIdleMicroseconds, 1_000_000)
		if oldest := s.GetOldest(); oldest != nil && len(oldest.PreferredBatchSize) == 0 && size > 0 {
			oldest.PreferredBatchSize = []int32{size}
		}
	}
}

// Zeros is backend.Zeros.
var Zeros = backend.Zeros
