package python

import "github.com/prometheus/procfs"

// Memory returns the bytes that the worker holds, with its share of the libraries that it has in
// common with others. It returns zero where the system does not tell.
func (i *instance) Memory() int64 {
	i.mu.Lock()
	w := i.worker
	i.mu.Unlock()
	if w == nil {
		return 0
	}
	all, _ := procfs.AllProcs()
	var bytes uint64
	for _, process := range all {
		if stat, err := process.Stat(); err == nil && stat.PGRP == w.process.cmd.Process.Pid {
			rollup, _ := process.ProcSMapsRollup() // One that has just ended holds nothing.
			bytes += rollup.Pss
		}
	}
	return int64(bytes)
}
