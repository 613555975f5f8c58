package config

import (
	"cmp"

	"github.com/nerite-server/nerite/proto/inference"
)

// LeavesSizeOpen reports whether a config, before its defaults are filled in, asks for dynamic
// batching and says nothing of how large a batch should be.
func LeavesSizeOpen(config *inference.ModelConfig) bool {
	d := config.GetDynamicBatching()
	return d != nil && d.GetMaxQueueDelayMicroseconds() == 0 && len(d.GetPreferredBatchSize()) == 0
}

// fillBatching writes out what Triton assumes where a config is silent about scheduling.
func fillBatching(config *inference.ModelConfig) {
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
