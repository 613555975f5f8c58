package ort

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func descriptors(t *testing.T) int {
	entries, err := os.ReadDir("/dev/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(entries)
}

func TestIdleThreadEndsAndGivesBackItsDescriptors(t *testing.T) {
	var s sideThread
	before := descriptors(t)
	for range 2 {
		s.rest(s.take())
		first := s.idle.Load()
		if first == nil || s.take() != first {
			t.Fatal("the thread is not kept for the next call")
		}
		s.rest(first)
		for deadline := time.Now().Add(20 * time.Second); descriptors(t) > before; time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("%d descriptors are open, and were %d", descriptors(t), before)
			}
		}
	}
}

func TestCallIsDeclinedWithoutADescriptor(t *testing.T) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Setrlimit(unix.RLIMIT_NOFILE, &limit) }()
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	if new(sideThread).call(nil, nil) {
		t.Error("the call was taken")
	}
}
