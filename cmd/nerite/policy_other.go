//go:build !linux

package main

// spareRunningModels needs a scheduling policy that only Linux has.
func spareRunningModels() error { return nil }
