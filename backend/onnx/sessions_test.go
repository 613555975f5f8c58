package onnx

import (
	"math"
	"slices"
	"testing"
	"time"

	g "github.com/nerite-server/nerite/backend/onnx/internal/onnxtest"
)

// wantSecond asks for the other kind of session so often, and returns it once any load has ended.
func (r *rig) wantSecond(times int) *session {
	d := r.instance.(*instance).device
	for range times {
		d.session(d.first.threading == oneThread, true)
	}
	for loading := true; loading; time.Sleep(time.Millisecond) {
		d.second.mu.Lock()
		loading = d.second.loading
		d.second.mu.Unlock()
	}
	return d.second.loaded.Load()
}

func TestLargeModelIsHeldTwiceOnlyUnderLastingLoad(t *testing.T) {
	const width = 1100
	r := prepare(t, g.Layers(1, width), "")
	r.backend.freeMemory = func() int64 { return math.MaxInt64 }
	r.start()
	want, d := r.infer(ones(1, width)).results[0], r.instance.(*instance).device
	if d.first.threading != allThreads || r.wantSecond(runsForSecond[oneThread]-1) != nil {
		t.Fatal("a quiet model does not have just one session, with every core")
	}
	second := r.wantSecond(1)
	if second == nil || d.session(false, true) != second || d.session(true, true) != d.first {
		t.Fatal("runs side by side do not get a session of their own")
	}
	d.second.review()
	if r.model.Memory() != 2*r.model.bytes {
		t.Error("a session in use was freed, or is not counted")
	}
	d.second.review()
	if d.second.loaded.Load() != nil || !nearlyEqual(r.infer(ones(1, width)).results[0], want) {
		t.Error("an idle session was kept, or the model no longer answers")
	}
}

func TestLoneHeavyRunsOfASmallModelComeToHaveEveryCore(t *testing.T) {
	r := serve(t, g.Layers(16, 256), "")
	for deadline := time.Now().Add(time.Minute); r.metric("nerite_onnx_runs_total", "all") < 1; {
		if c := r.infer(ones(256, 256)); c.err != nil || time.Now().After(deadline) {
			t.Fatalf("no run got every core: %v", c.err)
		}
	}
}

func TestNoSecondSessionWithoutMemoryOrFromChangedFiles(t *testing.T) {
	for cause, spoil := range map[string]func(*rig){
		"too little memory": func(r *rig) { r.backend.freeMemory = func() int64 { return 1000 } },
		"a changed file":    func(r *rig) { r.write(modelFile, g.Layers(2, 16)) },
	} {
		r := serve(t, g.Layers(1, 16), "")
		if spoil(r); r.wantSecond(100) != nil || r.infer(ones(1, 16)).err != nil {
			t.Errorf("with %s there is a second session, or no answer", cause)
		}
	}
	r := prepare(t, g.Layers(1, 1100), "")
	r.backend.freeMemory = func() int64 { return 20 << 20 }
	if r.start(); !slices.Equal(r.model.cpuSessions, []threading{allThreads}) {
		t.Errorf("on a small machine the sessions are %v", r.model.cpuSessions)
	}
}
