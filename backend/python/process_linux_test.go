package python

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/nerite-server/nerite/backend"
)

// startFamily is a model's code that starts a child, a child in a session of its own with an empty
// environment, and a daemon's grandchild. It prints their ids with its own.
const startFamily = `
def family():
    plain = subprocess.Popen(["sleep", "999"])
    apart = subprocess.Popen(["/bin/sleep", "999"], start_new_session=True, env={})
    daemon = subprocess.check_output("sleep 999 >/dev/null & echo $!", shell=True, start_new_session=True)
    print("family", os.getpid(), plain.pid, apart.pid, int(daemon))
`

// hang holds the interpreter's lock, so that no other thread of the worker runs again.
const hang = "ctypes.PyDLL(None).sleep(999)"

// awaitFamily returns a function that fails the test if any of the family's processes is left.
func (r *fixture) awaitFamily() (requireGone func()) {
	r.awaitLog("family ")
	pids := strings.Fields(r.logs.FilterMessageSnippet("family ").All()[0].Message)[1:]
	equal(r.t, len(pids), 4)
	return func() {
		r.t.Helper()
		for _, pid := range pids {
			if _, err := os.Stat("/proc/" + pid); err == nil {
				r.t.Errorf("process %s of %v is left", pid, pids)
			}
		}
	}
}

func TestCancelledLoadReturnsAndLeavesNoProcess(t *testing.T) {
	t.Parallel()
	for place, code := range map[string]string{
		"import":               "family(); " + hang,
		"auto_complete_config": "def auto_complete_config(config): TritonPythonModel.family(); " + hang,
		"initialize":           "def initialize(self, args): TritonPythonModel.family(); " + hang,
	} {
		t.Run(place, func(t *testing.T) {
			t.Parallel()
			r, loaded := newFixture(t), make(chan error)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go func() {
				_, err := r.loadWithin(ctx, "", startFamily+code)
				loaded <- err
			}()
			requireGone := r.awaitFamily()
			cancel()
			equal(t, errors.Is(receive(t, loaded), context.Canceled), true)
			requireGone()
		})
	}
}

func TestNoChildOutlivesItsWorker(t *testing.T) {
	t.Parallel()
	const model = startFamily + `
def execute(self, requests):
    TritonPythonModel.family()
    `
	t.Run("unload", func(t *testing.T) {
		r := newFixture(t)
		s := r.serve("", model+"return [y(1)]")
		s.ask(0).y()
		s.close()
		r.awaitFamily()()
	})
	t.Run("crash", func(t *testing.T) {
		r := newFixture(t)
		mentions(t, r.serve("", model+"os.abort()").ask(0).next().Err, "SIGABRT")
		r.awaitFamily()()
	})
	t.Run("stuck in execute", func(t *testing.T) {
		r := newFixture(t)
		s := r.serve("", model+hang)
		c, requireGone, finalized := s.begin(0), r.awaitFamily(), make(chan error)
		go func() { finalized <- s.Finalize(context.Background()) }()
		mentions(t, receive(t, finalized), "was stopped")
		equal(t, backend.CodeOf(c.next().Err), backend.Unavailable)
		requireGone()
	})
}

// A waitingHost answers a worker's calls only when their context ends.
type waitingHost struct {
	backend.Host
	called chan struct{}
}

func (h waitingHost) wait(ctx context.Context) error {
	h.called <- struct{}{}
	<-ctx.Done()
	return ctx.Err()
}

func (h waitingHost) Load(ctx context.Context, _ string, _ backend.Override) error {
	return h.wait(ctx)
}
func (h waitingHost) Ready(ctx context.Context, _ string, _ int64) bool { return h.wait(ctx) == nil }

func TestCallsDuringInitializeEndWithTheLoad(t *testing.T) {
	t.Parallel()
	for _, call := range []string{`pb.load_model("n")`, `pb.is_model_ready("n")`, `pb.InferenceRequest(model_name="n").exec()`} {
		r, host, loaded := newFixture(t), waitingHost{called: make(chan struct{}, 1)}, make(chan error)
		r.Host = host
		inner := make(chan *backend.Request, 1)
		r.infer = func(_ string, request *backend.Request) error {
			inner <- request
			host.called <- struct{}{}
			return nil
		}
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			_, err := r.loadWithin(ctx, "", "\ndef initialize(self, args): "+call)
			loaded <- err
		}()
		receive(t, host.called)
		cancel()
		equal(t, errors.Is(receive(t, loaded), context.Canceled), true)
		if len(inner) > 0 {
			receive(t, (<-inner).Context.Done())
		}
	}
}

func TestForkedChildNeverActsAsTheWorker(t *testing.T) {
	t.Parallel()
	for code, status := range map[string]int64{
		"return [y(-1)]": 0,
		"sys.exit(3)":    3,
		"1 / 0":          1,
		"requests[0].get_response_sender().send(y(-1), FINAL)": 1,
	} {
		for _, each := range [][2]string{{"def", "os.fork"}, {"async def", "os.fork"}, {"def", "ctypes.PyDLL(None).fork"}} {
			t.Run(strconv.Quote(code)+each[0]+each[1], func(t *testing.T) {
				t.Parallel()
				s := newFixture(t).serve("", fmt.Sprintf(`
%s execute(self, requests):
    child = %s()
    if not child:
        %s
    return [y(x(requests[0]) + os.WEXITSTATUS(os.waitpid(child, 0)[1]))]`, each[0], each[1], code))
				for x := range int64(3) {
					equal(t, s.ask(10*x).y(), 10*x+status)
				}
			})
		}
	}
}

func TestChildForkedInInitializeEndsThere(t *testing.T) {
	t.Parallel()
	s := newFixture(t).serve("", `
def initialize(self, args):
    self.pid, child = os.getpid(), os.fork()
    if child:
        os.waitpid(child, 0)
def execute(self, requests):
    return [y(os.getpid() - self.pid)]`)
	equal(t, s.ask(0).y(), 0)
}
