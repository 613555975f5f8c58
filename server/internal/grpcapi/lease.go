package grpcapi

import (
	"runtime"
	"sync/atomic"

	"google.golang.org/grpc/mem"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/server/internal/connections"
)

// A lease keeps a large message's bytes alive, and counted, until gRPC has written them. It implements
// mem.BufferPool, because a call of Put is the only way in which gRPC says that it is done with a piece.
type lease struct {
	*holding
	pieces  atomic.Int32
	cleanup runtime.Cleanup
	conn    *connections.Conn
	stream  *budget.Transfer
}

// A holding is apart from its lease, so that it can be released when the lease has become garbage.
type holding struct {
	owners   []*backend.Buffer
	budget   *budget.Budget
	charge   atomic.Int64
	transfer *budget.Transfer
	released atomic.Bool
}

// newLease makes a message of parts, some of which belong to the owners. It is cut into pieces, by
// whose return a slow client can be told from one that has stalled.
func newLease(parts [][]byte, owners []*backend.Buffer, permit *budget.Permit) (message encoded, l *lease) {
	l = &lease{holding: &holding{owners: owners}}
	for _, owner := range owners {
		owner.Retain()
	}
	for _, part := range parts {
		for len(part) > 0 {
			piece := part
			if len(part) > budget.Piece+zeroCopyFrom { // gRPC would not return a very small last piece.
				piece = part[:budget.Piece]
			}
			if !mem.IsBelowBufferPoolingThreshold(cap(piece)) {
				l.pieces.Add(1)
			}
			message, part = append(message, mem.NewBuffer(&piece, l)), part[len(piece):]
		}
	}
	if permit != nil {
		l.budget = permit.Budget()
		l.charge.Store(int64(mem.BufferSlice(message).Len()))
		l.budget.Add(l.charge.Load())
	}
	// gRPC drops some messages without freeing them, such as those of a connection that breaks.
	l.cleanup = runtime.AddCleanup(l, (*holding).release, l.holding)
	return message, l
}

// watch comes just before the message goes to gRPC, which cannot take it back. So if the client
// stalls while memory is short, its connection is closed. Progress is passed on to the stream's transfer.
func (l *lease) watch(conn *connections.Conn, stream *budget.Transfer) {
	l.conn, l.stream = conn, stream
	if d := l.holding; d.budget.WorthWatching(d.charge.Load()) {
		d.transfer = d.budget.WatchLonger(func() {
			go func() {
				conn.Close()
				d.uncount()
			}()
		})
		d.transfer.Expect()
	}
}

func (l *lease) Get(size int) *[]byte { return new(make([]byte, size)) }

func (l *lease) Put(*[]byte) {
	l.stream.Advance()
	if l.pieces.Add(-1) > 0 {
		l.conn.Touch()
		l.transfer.Advance()
		return
	}
	l.cleanup.Stop()
	l.release()
}

func (d *holding) uncount() {
	if size := d.charge.Swap(0); size > 0 {
		d.budget.Add(-size)
	}
}

func (d *holding) release() {
	if d.released.Swap(true) {
		return
	}
	d.transfer.End()
	d.uncount()
	for _, owner := range d.owners {
		owner.Release()
	}
}
