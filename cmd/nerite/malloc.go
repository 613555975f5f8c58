package main

/*
#include <stdbool.h>
#include <stdlib.h>
#ifdef __GLIBC__
#include <malloc.h>
static void trim_malloc(void) { malloc_trim(0); }
static void bound_malloc(bool frugal) {
	mallopt(M_MMAP_THRESHOLD, frugal ? 512 << 10 : 32 << 20);
	mallopt(M_TRIM_THRESHOLD, 1 << 20);
	if (frugal) mallopt(M_ARENA_MAX, 1);
}
#else
static void trim_malloc(void) {}
static void bound_malloc(bool frugal) {}
#endif
*/
import "C"

// trimMalloc returns to the system what C libraries have freed.
func trimMalloc() { C.trim_malloc() }

// boundMalloc limits what stays at the end of each thread's heap, where trimMalloc does not reach and
// glibc would keep up to 64 MiB. A frugal process also has one heap, and returns large blocks as they are freed.
func boundMalloc(frugal bool) { C.bound_malloc(C.bool(frugal)) }
