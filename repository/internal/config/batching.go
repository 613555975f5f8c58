package config

import "github.com/nerite-server/nerite/proto/inference"

// LeavesSizeOpen reports whether a config, before its defaults are filled in, asks for dynamic
// batching and says nothing of how large a batch should be.
func LeavesSizeOpen(config *inference.ModelConfig) bool {
	d := config.GetDynamicBatching()
	return d != nil && d.GetMaxQueueDelayMicroseconds() == 0 && len(d.GetPreferredBatchSize()) == 0
}
