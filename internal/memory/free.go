package memory

import (
	"math"

	"github.com/prometheus/procfs"
)

// Free returns about how many more bytes the process can take: what its limit leaves beside what it
// holds, or what the machine has available if that is less. What the system does not tell sets no bound.
func Free() int64 {
	free := int64(math.MaxInt64)
	if limit := ReadLimit().Bytes; limit > 0 {
		free = limit
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return free
	}
	if self, err := proc.Self(); err == nil {
		if stat, err := self.Stat(); err == nil {
			free -= int64(stat.ResidentMemory())
		}
	}
	if machine, err := proc.Meminfo(); err == nil && machine.MemAvailableBytes != nil {
		free = min(free, int64(*machine.MemAvailableBytes))
	}
	return max(free, 0)
}
