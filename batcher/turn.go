package batcher

import "github.com/nerite-server/nerite/backend"

// heldResponses is how far a decoupled job may run ahead of its turn.
const heldResponses = 1024

// A turn holds a job's responses back until the job that started before it has ended. That is
// preserve_ordering.
type turn struct {
	previous <-chan struct{} // Nil for the first job.
	done     chan struct{}
	held     chan backend.Response // Nil until a response has had to wait.
}

func (t *turn) send(job *Job, response backend.Response) {
	if t.held == nil {
		if t.due() {
			t.pass(job, response)
			return
		}
		room := 1
		if job.batcher.traits.Decoupled {
			room = heldResponses
		}
		t.held = make(chan backend.Response, room)
		go t.forward(job)
	}
	backend.Retain(response.Outputs)
	t.held <- response
}

func (t *turn) due() bool {
	select {
	case <-t.previous:
		return true
	default:
		return t.previous == nil
	}
}

// forward ends with the job's final response.
func (t *turn) forward(job *Job) {
	<-t.previous
	for response := range t.held {
		t.pass(job, response)
		backend.Release(response.Outputs)
		if response.Final {
			return
		}
	}
}

func (t *turn) pass(job *Job, response backend.Response) {
	job.Out.Send(response)
	if response.Final {
		close(t.done)
	}
}
