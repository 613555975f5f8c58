package ort

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	binding "github.com/yalue/onnxruntime_go"
)

// C's linker does not check types, so a wrapper whose parameters changed would corrupt memory.
func TestBindingIsUnchanged(t *testing.T) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/yalue/onnxruntime_go").Output()
	if err != nil {
		t.Fatal(err)
	}
	theirs, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "onnxruntime_wrapper.c"))
	ours, ourErr := os.ReadFile("run.go")
	if err := cmp.Or(err, ourErr); err != nil {
		t.Fatal(err)
	}
	squeeze := func(code []byte) string { return strings.Join(strings.Fields(string(code)), "") }
	declarations := regexp.MustCompile(`(?m)^extern (.*);$`).FindAllSubmatch(ours, -1)
	if len(declarations) == 0 {
		t.Fatal("run.go declares no wrapper")
	}
	for _, declaration := range declarations {
		if !strings.Contains(squeeze(theirs), squeeze(declaration[1])+"{") {
			t.Errorf("the binding no longer defines %s", declaration[1])
		}
	}
	inner, _ := reflect.TypeFor[binding.DynamicAdvancedSession]().FieldByName("s")
	if handle, _ := inner.Type.Elem().FieldByName("ortSession"); !strings.HasSuffix(fmt.Sprint(handle.Type), "struct_OrtSession") {
		t.Errorf("the session's handle is now a %v", handle.Type)
	}
}

func touch(t *testing.T, parts ...string) string {
	t.Helper()
	path := filepath.Join(parts...)
	if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o644)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestLibraryIsFoundBesideTheExecutableThenInPython(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	link := filepath.Join(dir, "link")
	if err := os.Symlink(touch(t, dir, "bin", "nerite"), link); err != nil {
		t.Fatal(err)
	}
	if got := find(link, filepath.Join(dir, "no-python")); got != "" {
		t.Errorf("found %q", got)
	}
	t.Setenv("PYTHONPATH", dir)
	touch(t, dir, "onnxruntime", "__init__.py")
	touch(t, dir, "onnxruntime", "capi", "libonnxruntime_providers_shared.so")
	if want, got := touch(t, dir, "onnxruntime", "capi", "libonnxruntime.so.1.31.1"), find(link, "python3"); got != want {
		t.Errorf("found %q, want %q", got, want)
	}
	if want, got := touch(t, dir, "bin", libraryName()), find(link, "python3"); got != want {
		t.Errorf("found %q, want %q", got, want)
	}
}

func TestOldLibraryIsRefusedEveryTimeWithTelemetryOff(t *testing.T) {
	t.Setenv("ORT_DISABLE_TELEMETRY", "0")
	library := filepath.Join(t.TempDir(), "old.so")
	compile := exec.Command("cc", "-shared", "-fPIC", "-o", library, "-xc", "-")
	compile.Stdin = strings.NewReader(`static void *none(void) { return 0; }
		void *OrtGetApiBase(void) { static void *base[] = {none, none}; return base; }`)
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	for attempt := range 2 {
		if _, _, err := Load(library, ""); !strings.Contains(fmt.Sprint(err), library+": it is older than version 1.31") {
			t.Errorf("attempt %d: %v", attempt, err)
		}
	}
	if got := os.Getenv("ORT_DISABLE_TELEMETRY"); got != "1" {
		t.Errorf("ORT_DISABLE_TELEMETRY is %q", got)
	}
}
