// Package memory says how much memory the process may use.
package memory

import (
	"github.com/KimMachineGun/automemlimit/memlimit"
)

// A Limit is the most memory that the process and its children may hold together.
type Limit struct {
	// Bytes is zero if the system does not tell.
	Bytes int64
	// Cgroup reports that a cgroup sets the limit, as in a container. Otherwise it is the machine's memory.
	Cgroup bool
}

// ReadLimit returns the limit of the process's cgroup or the machine's memory, whichever is lower.
func ReadLimit() Limit {
	// Each gives zero where it knows no limit, and the reason makes no difference here.
	cgroup, _ := memlimit.FromCgroup()
	machine, _ := memlimit.FromSystem()
	return lower(cgroup, machine)
}

func lower(cgroup, machine uint64) Limit {
	if cgroup > 0 && (machine == 0 || cgroup < machine) {
		return Limit{Bytes: int64(cgroup), Cgroup: true}
	}
	return Limit{Bytes: int64(machine)}
}

// Source names what sets the limit, for a message.
func (l Limit) Source() string {
	if l.Cgroup {
		return "the cgroup's limit"
	}
	return "the machine's memory"
}
