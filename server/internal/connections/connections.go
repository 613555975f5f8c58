// Package connections keeps the clients of all ports within the process's descriptors and memory,
// by closing the connections that have been idle longest.
//
// Connections are known by their remote addresses and are not wrapped, because gRPC sets socket
// options and saves its read buffers only on a plain *net.TCPConn.
package connections

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nerite-server/nerite/backend"
)

// grace is how long a connection has to be idle before it may be closed. It gives a new one the
// time to send its request.
const grace = 250 * time.Millisecond

// A Table holds the connections of all ports. It is safe for concurrent use.
type Table struct {
	most  int
	start time.Time
	// byAddress has a *Conn for each connection's own *net.TCPAddr.
	byAddress sync.Map
	// busy counts the connections with a call under way, and mostBusy bounds them.
	busy, mostBusy atomic.Int64
	closed         atomic.Uint64

	mu    sync.Mutex // Guards the fields below.
	conns []*Conn    // Some may have been closed since the last look.
	room  int        // How many more may be accepted before the next look.
}

// A Conn is one connection. Its methods do nothing on a nil Conn.
type Conn struct {
	table  *Table
	socket *net.TCPConn
	calls  atomic.Int32
	used   atomic.Int64 // When it was opened or a call ended, as the time since the table's start.
}

// NewTable returns a table for at most so many connections, or fewer if descriptors are short.
func NewTable(most int) *Table { return &Table{most: most, start: time.Now()} }

// Closed returns how many idle connections were closed to make room.
func (t *Table) Closed() uint64 { return t.closed.Load() }

// Find returns the connection whose RemoteAddr gave this very value, or nil.
func (t *Table) Find(remote net.Addr) *Conn {
	found, _ := t.byAddress.Load(remote)
	c, _ := found.(*Conn)
	return c
}

type contextKey struct{}

// With returns a context that carries the connection.
func With(ctx context.Context, c *Conn) context.Context {
	return context.WithValue(ctx, contextKey{}, c)
}

// From returns the connection that a context carries, or nil.
func From(ctx context.Context) *Conn {
	c, _ := ctx.Value(contextKey{}).(*Conn)
	return c
}

// Begin keeps the connection open until End. It fails if the connection would take the place that
// is kept for probes. A probe itself calls only Touch.
func (c *Conn) Begin() error {
	if c == nil || c.calls.Add(1) > 1 {
		return nil
	}
	if most := c.table.mostBusy.Load(); c.table.busy.Add(1) > most {
		c.End()
		return backend.Errorf(backend.Unavailable, "%d connections have a call under way, which is the most that "+
			"the limit on open files (ulimit -n) and --max-request-memory allow; try again later", most)
	}
	return nil
}

// End follows a Begin that succeeded.
func (c *Conn) End() {
	if c.Touch(); c != nil && c.calls.Add(-1) == 0 {
		c.table.busy.Add(-1)
	}
}

// Touch marks the connection as used just now.
func (c *Conn) Touch() {
	if c != nil {
		c.used.Store(int64(time.Since(c.table.start)))
	}
}

// Close ends the connection and every call on it.
func (c *Conn) Close() {
	if c != nil {
		c.socket.Close()
	}
}

func (c *Conn) isClosed() bool {
	raw, err := c.socket.SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}

// Listen returns a listener whose connections are in the table.
func (t *Table) Listen(inner *net.TCPListener) net.Listener { return &listener{inner, t} }

type listener struct {
	*net.TCPListener
	table *Table
}

func (l *listener) Accept() (net.Conn, error) {
	socket, err := l.AcceptTCP()
	if errors.Is(err, syscall.EMFILE) { // Something else took the spare descriptors. The server will try again.
		l.table.mu.Lock()
		defer l.table.mu.Unlock()
		l.table.look()
	}
	if err != nil {
		return nil, err
	}
	// While all are too new to be closed, further clients wait in the kernel's backlog.
	for tries := 0; !l.table.add(socket, tries == 8); tries++ {
		time.Sleep(grace / 4)
	}
	return socket, nil
}

func (t *Table) add(socket *net.TCPConn, force bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.room <= 0 {
		t.look()
	}
	if t.room <= 0 && !force {
		return false
	}
	c := &Conn{table: t, socket: socket}
	c.Touch()
	t.byAddress.Store(socket.RemoteAddr(), c)
	t.conns, t.room = append(t.conns, c), t.room-1
	return true
}

// look forgets the closed connections, and closes idle ones until there is room for some more.
func (t *Table) look() {
	t.conns = slices.DeleteFunc(t.conns, func(c *Conn) bool {
		closed := c.isClosed()
		if closed {
			t.byAddress.Delete(c.socket.RemoteAddr())
		}
		return closed
	})
	capacity := min(t.most, len(t.conns)+spareDescriptors())
	step := min(max(capacity/16, 1), 256)
	t.mostBusy.Store(int64(max(capacity-step, 1)))
	t.room = min(capacity-len(t.conns), step)
	if t.room < step {
		t.room += t.closeIdle(step - t.room)
	}
}

// closeIdle closes up to count connections, and returns how many it closed.
func (t *Table) closeIdle(count int) int {
	type candidate struct {
		*Conn
		since int64
	}
	var idle []candidate
	latest := int64(time.Since(t.start) - grace)
	for _, c := range t.conns {
		if c.calls.Load() == 0 && c.used.Load() <= latest {
			idle = append(idle, candidate{c, c.used.Load()})
		}
	}
	slices.SortFunc(idle, func(a, b candidate) int { return cmp.Compare(a.since, b.since) })
	idle = idle[:min(count, len(idle))]
	for _, c := range idle {
		c.Close()
	}
	t.closed.Add(uint64(len(idle)))
	return len(idle)
}

// spareDescriptors returns how many more connections may open. An eighth of the limit, up to 512, is
// kept for model files and workers. The result is negative when that share has been eaten into.
func spareDescriptors() int {
	var files syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) // It fails only for an unknown resource.
	limit := int(min(files.Cur, 1<<30))
	open, err := os.ReadDir("/dev/fd")
	used := len(open)
	if errors.Is(err, syscall.EMFILE) {
		used = limit
	}
	return limit - min(limit/8, 512) - used
}
