package main

/*
#include <stdlib.h>
#ifdef __GLIBC__
#include <malloc.h>
static void trim_malloc(void) { malloc_trim(0); }
static void shrink_malloc(void) {
	mallopt(M_MMAP_THRESHOLD, 512 << 10);
	mallopt(M_TRIM_THRESHOLD, 2 << 20);
	mallopt(M_ARENA_MAX, 1);
}
#else
static void trim_malloc(void) {}
static void shrink_malloc(void) {}
#endif
*/
import "C"

// trimMalloc returns to the system what C libraries have freed.
func trimMalloc() { C.trim_malloc() }

// shrinkMalloc has large blocks returned as they are freed. By default glibc keeps blocks of up to
// 32 MiB, in a heap for each thread.
func shrinkMalloc() { C.shrink_malloc() }
