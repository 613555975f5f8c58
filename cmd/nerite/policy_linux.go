package main

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// spareRunningModels has the server's threads wait for the end of a time slice where they would
// interrupt a model's run. An overloaded server then refuses many requests in one wake-up.
// A policy that the user has chosen stays, and new threads inherit this one.
func spareRunningModels() error {
	threads, err := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name()) // Each is a number.
		attributes, getErr := unix.SchedGetAttr(id, 0)
		if err = errors.Join(err, getErr); getErr == nil && attributes.Policy == unix.SCHED_NORMAL {
			err = errors.Join(err, unix.SchedSetAttr(id, &unix.SchedAttr{Policy: unix.SCHED_BATCH, Nice: attributes.Nice}, 0))
		}
	}
	return err
}
