package python

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/nerite-server/nerite/backend"
)

func TestDeadWorkerFailsItsRequestWithTheCauseAndIsReplaced(t *testing.T) {
	t.Parallel()
	for code, cause := range map[string]string{
		"os._exit(3)":                  "exited with status 3",
		"ctypes.string_at(0)":          "SIGSEGV",
		"os.kill(os.getpid(), 9)":      "SIGKILL",
		"os.write(5, b'junk' * 99)":    "malformed frame",
		"os.close(5)":                  "closed its connection",
		"ctypes.PyDLL(None).sleep(99)": "execution time limit of 2s",
		"os.fork() and os._exit(4)":    "exited with status 4",
		"os.fork() and os._exit(5); os.setsid(); time.sleep(999)": "exited with status 5",
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			r := newFixture(t)
			config := ""
			if strings.Contains(cause, "time limit") {
				config = `parameters { key: "EXECUTION_TIMEOUT_SECONDS" value { string_value: "2" } }`
			}
			s := r.serve(config, `
def execute(self, requests):
    if x(requests[0]):
        `+code+`
        time.sleep(99)
    return [y(os.getpid())]`)
			before := s.ask(0).y()
			mentions(t, s.ask(1).next().Err, `model "m"`, cause)
			mentions(t, receive(t, s.health), cause)
			check(t, receive(t, s.health))
			if s.ask(0).y() == before {
				t.Error("the process is the same")
			}
			equal(t, testutil.ToFloat64(r.backend.(*pythonBackend).restarts), 1)
		})
	}
}

func TestFailedRestartIsRetried(t *testing.T) {
	t.Parallel()
	r, marker := newFixture(t), filepath.Join(t.TempDir(), "broken")
	s := r.serve("", fmt.Sprintf(`
def initialize(self, args):
    assert not os.path.exists(%q), "still broken"
def execute(self, requests):
    return [y(1)] if not x(requests[0]) else os._exit(1)`, marker))
	check(t, os.WriteFile(marker, nil, 0o644))
	s.ask(1)
	r.awaitLog("still broken")
	equal(t, backend.CodeOf(s.ask(0).next().Err), backend.Unavailable)
	mentions(t, s.Instance.(backend.Prober).Ready(t.Context()), "being restarted")
	mentions(t, receive(t, s.health), "status 1")
	check(t, os.Remove(marker))
	check(t, receive(t, s.health))
	equal(t, s.ask(0).y(), 1)
}

func TestBackoffDoublesUpToALimitAndForgets(t *testing.T) {
	equal(t, nextBackoff(0, time.Second), minBackoff)
	equal(t, nextBackoff(time.Second, time.Second), 2*time.Second)
	equal(t, nextBackoff(maxBackoff, 0), maxBackoff)
	equal(t, nextBackoff(maxBackoff, stableUptime), minBackoff)
}

func TestFinalizeDoesNotOutlastItsContext(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	s := r.serve("", `
def execute(self, requests):
    print("stuck", end="")
    time.sleep(999)`)
	c := s.begin(0)
	r.awaitLog("stuck")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	equal(t, errors.Is(s.Finalize(ctx), context.DeadlineExceeded), true)
	equal(t, backend.CodeOf(c.next().Err), backend.Unavailable)
	equal(t, len(s.health), 0)
}

func TestLoadErrorNamesTheCause(t *testing.T) {
	t.Parallel()
	const execute = "\ndef execute(self, requests): pass"
	parameter := func(key, value string) string {
		return fmt.Sprintf("parameters { key: %q value { string_value: %q } }", key, value)
	}
	for _, each := range []struct{ config, methods, want string }{
		{"", "\nimport sklearn", "nerite-env/bin/python -m pip install scikit-learn"},
		{"", "\ndef initialize(self, args): 1 / 0", `model.py", line 12, in initialize`},
		{"", "\ndef (", "SyntaxError"},
		{"", "\npass", "has no execute method"},
		{"", "\nos.write(2, b'farewell'); os._exit(7)", "status 7, after writing:\nfarewell"},
		{"", "\ndef auto_complete_config(config): pass", "must return its ModelConfig"},
		{"max_batch_size: 8", "\ndef auto_complete_config(config): config.set_max_batch_size(4)", "max_batch_size is 8"},
		{parameter("EXECUTION_ENV_PATH", "$$TRITON_MODEL_DIRECTORY/1"), execute, "m/1 has no bin/python"},
		{parameter("EXECUTION_ENV_PATH", "$$TRITON_MODEL_DIRECTORY/1/model.py"), execute, ".tar.gz"},
		{parameter("EXECUTION_TIMEOUT_SECONDS", "soon"), execute, "parameters[EXECUTION_TIMEOUT_SECONDS]"},
		{parameter("FORCE_CPU_ONLY_INPUT_TENSORS", "true"), execute, `expected "yes" or "no"`},
	} {
		_, err := newFixture(t).load(each.config, each.methods)
		mentions(t, err, each.want)
		if strings.Contains(err.Error(), "nerite_worker") {
			t.Errorf("the worker's own frames show in: %v", err)
		}
	}
}

func TestSettingsAreHonouredWarnedAboutOrRefused(t *testing.T) {
	r := newFixture(t)
	b, err := New(Options{Log: r.log, Settings: map[string]string{"execution-timeout-seconds": "1.5", "shm-default-byte-size": "1"}})
	check(t, err)
	equal(t, b.(*pythonBackend).executionLimit, 1500*time.Millisecond)
	r.awaitLog("has no effect")
	for key, value := range map[string]string{"colour": "red", "stub-timeout-seconds": "NaN"} {
		_, err := New(Options{Settings: map[string]string{key: value}})
		mentions(t, err, key)
	}
}

func TestMetricsSurviveRestartsAndReloadsButNotTheirModel(t *testing.T) {
	t.Parallel()
	const counting = `
def initialize(self, args):
    self.metric = pb.MetricFamily("shells", "Shells", pb.MetricFamily.COUNTER).Metric({"beach": "a\"\n"})
def execute(self, requests):
    self.metric.increment(x(requests[0]) or os._exit(1))
    return [y(self.metric.value())]`
	r := newFixture(t)
	old := r.serve("", counting)
	equal(t, old.ask(2).y(), 2)
	old.ask(0)
	mentions(t, receive(t, old.health), "status 1")
	check(t, receive(t, old.health))
	equal(t, old.ask(3).y(), 5)
	mentions(t, old.ask(-1).next().Err, "can only grow")

	for name, want := range map[string]string{"shells": "clashes", "nv_inference_count": "the server uses", "a b": "must match"} {
		_, err := r.load("", fmt.Sprintf("\npb.MetricFamily(%q, '', pb.MetricFamily.GAUGE)", name))
		mentions(t, err, want)
	}

	reloaded := r.serve("", counting)
	old.close()
	equal(t, reloaded.ask(1).y(), 6)
	const exported = "# HELP shells Shells\n# TYPE shells counter\nshells{beach=\"a\\\"\\n\"} 6\n"
	check(t, testutil.GatherAndCompare(r.registry, strings.NewReader(exported), "shells"))
	reloaded.close()
	check(t, testutil.GatherAndCompare(r.registry, strings.NewReader(""), "shells"))
}
