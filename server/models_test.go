package server_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nerite-server/nerite/backend"
	pb "github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/server"
)

func managed(options server.ModelOptions) server.Options { return server.Options{Models: options} }

var polling = server.ModelOptions{PollInterval: 10 * time.Millisecond, TolerateErrors: true}

func (f *fixture) answers(model string, want string) func() bool {
	return func() bool { return strings.Contains(f.ask(model, 0), want) }
}

func TestStrayFilesAreSkippedAndLinksFollowed(t *testing.T) {
	f := newFixture(t, map[string]string{".hidden": "not a config", "modèle 1": adding(1, "")})
	for _, stray := range []string{"README.md", ".DS_Store", "scripts/export.py", "__MACOSX/1/x", "modèle 1/notes/a.txt", "modèle 1/config.pbtxt~"} {
		f.write(stray, "")
	}
	elsewhere := newFixture(t, map[string]string{"two": adding(2, "")})
	f.must(os.Symlink(filepath.Join(elsewhere.dir, "two"), filepath.Join(f.dir, "linked")))
	f.must(os.Symlink(".", filepath.Join(elsewhere.dir, "two", "loop")))
	f.must(os.Symlink("nowhere", filepath.Join(f.dir, "dangling")))
	f.start(server.Options{})
	f.expect(f.index(), "[{linked 1 READY cpu } {modèle 1 1 READY cpu }]")
	f.expect(f.ask("linked", 0), "y[1]=[2]")
}

func TestMisplacedModelIsExplained(t *testing.T) {
	for path, want := range map[string]string{
		"m/config.pbtxt.txt": "has config.pbtxt.txt; rename that",
		"m/1/model.plan":     "put the ONNX file that it was built from beside it",
		"m/1/weights.bin":    "cannot tell what runs this model",
	} {
		f := newFixture(t, nil)
		f.write(path, "")
		f.expect(fmt.Sprint(f.tryStart(server.Options{})), want)
	}
}

func TestSeveralRepositoriesMustNotShareAName(t *testing.T) {
	other := newFixture(t, map[string]string{"two": adding(2, ""), "both": adding(0, "")})
	f := newFixture(t, map[string]string{"one": adding(1, ""), "both": adding(0, "")})
	f.start(server.Options{Repositories: []string{other.dir}, Models: server.ModelOptions{TolerateErrors: true}})
	f.expect(f.ask("one", 0)+f.ask("two", 0), "y[1]=[1]y[1]=[2]")
	f.expect(f.ask("both", 0), "two or more repositories", other.dir, f.dir)
}

func TestNamedConfigIsPreferredWhereItExists(t *testing.T) {
	f := newFixture(t, map[string]string{"a": adding(1, ""), "b": adding(1, "")})
	f.write("a/configs/edge.pbtxt", adding(5, ""))
	f.start(managed(server.ModelOptions{ConfigName: "edge"}))
	f.expect(f.ask("a", 0)+f.ask("b", 0), "y[1]=[5]y[1]=[1]")
}

func TestBrokenEditKeepsTheOldModelAndItsRepairIsPickedUp(t *testing.T) {
	f := newFixture(t, map[string]string{"m": adding(1, "")}).start(managed(polling))
	f.write("m/config.pbtxt", adding(2, "max_batchsize: 1"))
	f.eventually("the reason shows", func() bool { return strings.Contains(f.index(), "config.pbtxt:2: unknown field") })
	f.expect(f.index(), "READY")
	f.expect(f.ask("m", 0), "y[1]=[1]")
	f.write("m/config.pbtxt", adding(3, ""))
	f.eventually("the repair serves", f.answers("m", "y[1]=[3]"))
	f.eventually("the old instance is finalized", func() bool { return f.index() == "[{m 1 READY cpu }]" && f.adder.alive.Load() == 1 })
}

func TestCachesAndEditorFilesReloadNothing(t *testing.T) {
	var instances sync.Map
	tell := &behaviour{name: "tell", execute: func(s *scripted, r *backend.Request) {
		_, seen := instances.LoadOrStore(s, true)
		r.Reply(scalar("y", map[bool]int32{true: 1}[seen]))
	}}
	f := newFixture(t, map[string]string{"m": `backend: "tell" ` + xToY, "clock": adding(1, "")})
	f.write("m/1/code", "")
	f.start(server.Options{Backends: []backend.Backend{tell}, Models: polling})
	f.expect(f.ask("m", 0), "y[1]=[0]")
	for _, litter := range []string{"1/__pycache__/a.pyc", ".config.pbtxt.swp", "config.pbtxt~", "1/#code#", "1/.DS_Store", "1/weights.part", "4913"} {
		f.write("m/"+litter, "x")
	}
	for n := 2; n < 4; n++ { // Two more changes are seen, so the litter has been looked at.
		f.write("clock/config.pbtxt", adding(n, ""))
		f.eventually("the clock moves", f.answers("clock", fmt.Sprintf("y[1]=[%d]", n)))
	}
	f.expect(f.ask("m", 0), "y[1]=[1]")
	f.write("m/1/code", "changed")
	f.eventually("a real change reloads", f.answers("m", "y[1]=[0]"))
}

func TestEnsembleLoadsOnceItsMissingStepArrives(t *testing.T) {
	f := newFixture(t, map[string]string{"whole": pipeline(xToY, "step x=x y>y")}).start(managed(polling))
	f.expect(f.ask("whole", 0), "Unavailable", "step")
	f.write("step/config.pbtxt", adding(4, ""))
	f.eventually("the ensemble serves", f.answers("whole", "y[1]=[4]"))
}

func TestUnreadableRepositoryUnloadsNothing(t *testing.T) {
	f := newFixture(t, map[string]string{"m": adding(1, "")}).start(managed(polling))
	f.must(os.Rename(f.dir, f.dir+".away"))
	time.Sleep(600 * time.Millisecond)
	f.expect(f.ask("m", 0), "y[1]=[1]")
	f.must(os.Rename(f.dir+".away", f.dir))
}

func TestSequenceFinishesOnTheModelThatItStartedOn(t *testing.T) {
	const stateful = "sequence_batching { max_sequence_idle_microseconds: 60000000 }"
	f := newFixture(t, map[string]string{"m": adding(1, stateful)}).start(managed(server.ModelOptions{Explicit: true, Load: []string{"*"}}))
	step := func(id int64, start, end bool) string {
		return f.send(inSequence(message("m", scalar("x", 0)), id, start, end))
	}
	f.expect(step(1, true, false), "y[1]=[1]")
	f.write("m/config.pbtxt", adding(2, stateful))
	f.must(f.load("m"))
	f.expect(step(2, true, true), "y[1]=[2]")
	f.expect(step(1, false, true), "y[1]=[1]")
	f.eventually("the old instance is finalized", func() bool { return f.adder.alive.Load() == 1 })
}

func TestOverrideFilesStayInTheirFolderAndGoWithTheModel(t *testing.T) {
	reader := &behaviour{name: "read", execute: func(s *scripted, r *backend.Request) {
		content, _ := os.ReadFile(filepath.Join(s.spec.VersionDir, "data"))
		r.Reply(scalar("y", int32(len(content))))
	}}
	f, scratch := newFixture(t, nil), t.TempDir()
	t.Setenv("TMPDIR", scratch)
	f.start(server.Options{Backends: []backend.Backend{reader}, Models: server.ModelOptions{Explicit: true}})
	load := func(name, path string) string {
		const config = `{"backend": "read", "input": [{"name": "x", "data_type": "TYPE_INT32", "dims": [1]}], "output": [{"name": "y", "data_type": "TYPE_INT32", "dims": [1]}]}`
		_, err := f.RepositoryModelLoad(t.Context(), &pb.RepositoryModelLoadRequest{ModelName: name, Parameters: map[string]*pb.ModelRepositoryParameter{
			"config":       {ParameterChoice: &pb.ModelRepositoryParameter_StringParam{StringParam: config}},
			"file:" + path: {ParameterChoice: &pb.ModelRepositoryParameter_BytesParam{BytesParam: []byte("abc")}},
		}})
		return fmt.Sprint(err)
	}
	for _, name := range []string{"..", "../m", "/m", "a/b", ""} {
		f.expect(load(name, "1/data"), "InvalidArgument", "not a model name")
	}
	for _, path := range []string{"../data", "1/../../../data", filepath.Join(scratch, "data")} {
		f.expect(load("m", path), "InvalidArgument", "leaves the model's folder")
	}
	f.expect(load("m", "1/data"), "<nil>")
	f.expect(f.ask("m", 0), "y[1]=[3]")
	_, err := f.RepositoryModelUnload(t.Context(), &pb.RepositoryModelUnloadRequest{ModelName: "m"})
	f.must(err)
	f.eventually("nothing is left on disk", func() bool {
		temporary, _ := os.ReadDir(scratch)
		repository, _ := os.ReadDir(f.dir)
		return len(temporary)+len(repository) == 0
	})
}

func TestInitialStateComesFromItsFile(t *testing.T) {
	show := &behaviour{name: "show", execute: func(_ *scripted, r *backend.Request) {
		before := backend.Values[int32](r.Input("before"))[0]
		r.Reply(scalar("y", before), scalar("after", before+1))
	}}
	f := newFixture(t, map[string]string{"m": `backend: "show" ` + xToY + `sequence_batching { max_sequence_idle_microseconds: 60000000
		state { input_name: "before" output_name: "after" data_type: TYPE_INT32 dims: 1
		initial_state { data_type: TYPE_INT32 dims: 1 data_file: "seed" } } }`})
	f.write("m/initial_state/seed", "\x01")
	f.expect(fmt.Sprint(f.tryStart(with(show))), "config.pbtxt:4", "Expected 4, got 1")
	f.write("m/initial_state/seed", "\x29\x00\x00\x00")
	f.start(with(show))
	f.expect(fmt.Sprint(f.streamed(inSequence(message("m", scalar("x", 0)), 1, true, false), inSequence(message("m", scalar("x", 0)), 1, false, true))),
		"[y[1]=[41] y[1]=[42]]")
}

func TestMisspeltModelAtTheStartIsShownAndFailsReadiness(t *testing.T) {
	f := newFixture(t, map[string]string{"one": adding(1, "")})
	f.start(managed(server.ModelOptions{Explicit: true, Load: []string{"one", "tow"}, TolerateErrors: true}))
	f.expect(f.index(), `{tow  UNAVAILABLE  no repository has a model folder named "tow"}`)
	ready, err := f.ServerReady(t.Context(), nil)
	f.expect(fmt.Sprint(ready.GetReady(), err), "false <nil>")
}
