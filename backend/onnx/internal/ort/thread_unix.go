//go:build unix

package ort

/*
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
	int done;              // Gets a byte after each job.
	pthread_mutex_t mutex; // Guards the fields below.
	pthread_cond_t posted;
	int waiting;
	void (*job)(void *);   // NULL ends the thread.
	void *argument;
} worker;

static void *work(void *self) {
	for (worker *w = self;;) {
		pthread_mutex_lock(&w->mutex);
		while (!w->waiting) pthread_cond_wait(&w->posted, &w->mutex);
		w->waiting = 0;
		pthread_mutex_unlock(&w->mutex);
		if (!w->job) return NULL;
		w->job(w->argument);
		if (write(w->done, "", 1) != 1) abort();
	}
}

static void post(worker *w, void (*job)(void *), void *argument) {
	pthread_mutex_lock(&w->mutex);
	w->waiting = 1, w->job = job, w->argument = argument;
	pthread_mutex_unlock(&w->mutex);
	pthread_cond_signal(&w->posted);
}

static worker *start(pthread_t *id, int done) {
	worker *w = malloc(sizeof *w);
	if (!w) return NULL;
	*w = (worker){.done = done, .mutex = PTHREAD_MUTEX_INITIALIZER, .posted = PTHREAD_COND_INITIALIZER};
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 8 << 20); // Some systems would give it a sixteenth.
	int failed = pthread_create(id, &attributes, work, w);
	pthread_attr_destroy(&attributes);
	if (failed) free(w);
	return failed ? NULL : w;
}

static void stop(pthread_t id, worker *w) {
	post(w, NULL, NULL);
	pthread_join(id, NULL);
	pthread_cond_destroy(&w->posted);
	pthread_mutex_destroy(&w->mutex);
	free(w);
}
*/
import "C"

import (
	"os"
	"sync/atomic"
	"time"
	"unsafe"
)

// threadIdleTime is how long a thread waits for its next job before it ends.
const threadIdleTime = time.Second

// A sideThread runs one long C call at a time, outside Go's scheduler. A goroutine in such a call
// keeps its processor until the runtime's monitor takes it away, and the monitor then polls so
// often that it interrupts the busy cores some 2,500 times a second.
type sideThread struct {
	idle   atomic.Pointer[thread]
	expiry *time.Timer
}

type thread struct {
	id     C.pthread_t
	worker *C.worker
	// Waiting for the pipe takes a goroutine, but no thread or processor.
	done, theirs *os.File
	signal       [1]byte
}

// call runs a C function with a pinned argument. It does not, and reports false, if the system has
// no thread or descriptor to spare.
func (s *sideThread) call(function *[0]byte, argument unsafe.Pointer) bool {
	t := s.take()
	if t == nil {
		return false
	}
	defer s.rest(t)
	C.post(t.worker, function, argument)
	if _, err := t.done.Read(t.signal[:]); err != nil {
		panic(err) // The pipe is ours alone, and C still uses the argument.
	}
	return true
}

func (s *sideThread) rest(t *thread) {
	if s.idle.Store(t); s.expiry == nil {
		s.expiry = time.AfterFunc(threadIdleTime, s.retire)
	} else {
		s.expiry.Reset(threadIdleTime)
	}
}

func (s *sideThread) take() *thread {
	if t := s.idle.Swap(nil); t != nil {
		return t
	}
	done, theirs, err := os.Pipe()
	if err != nil {
		return nil
	}
	var id C.pthread_t
	worker := C.start(&id, C.int(theirs.Fd()))
	if worker == nil {
		done.Close()
		theirs.Close()
		return nil
	}
	return &thread{id: id, worker: worker, done: done, theirs: theirs}
}

// retire ends the thread, unless it is in a call. The next call starts another.
func (s *sideThread) retire() {
	if t := s.idle.Swap(nil); t != nil {
		C.stop(t.id, t.worker)
		t.done.Close()
		t.theirs.Close()
	}
}
