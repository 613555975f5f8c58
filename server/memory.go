package server

import (
	"go.uber.org/zap"

	"github.com/nerite-server/nerite/internal/memory"
)

// logMemory tells the operator the budget, beside the limit that its default comes from.
func logMemory(log *zap.Logger, budget int64) {
	limit := memory.ReadLimit()
	fields := []zap.Field{zap.Int64("max_request_memory", budget), zap.Int64("memory", limit.Bytes), zap.String("source", limit.Source())}
	if limit.Bytes > 0 && budget > limit.Bytes/2 {
		log.Warn("--max-request-memory is over half of the memory, so a burst of requests can get the server killed", fields...)
	} else {
		log.Info("requests share a memory budget", fields...)
	}
}
