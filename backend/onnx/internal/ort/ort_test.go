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

func bindingFolder(t *testing.T) string {
	t.Helper()
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/yalue/onnxruntime_go").Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(dir))
}

// sources returns the package's code, with its C.
func sources(t *testing.T) (code []byte) {
	t.Helper()
	files, _ := filepath.Glob("*.go")
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		if !strings.HasSuffix(file, "_test.go") {
			code = append(code, text...)
		}
	}
	return code
}

func TestFunctionsHaveTheirPlaces(t *testing.T) {
	code := "#include <stddef.h>\n#include <onnxruntime_c_api.h>\n"
	places := regexp.MustCompile(`API_(\w+) = (\d+)`).FindAllSubmatch(sources(t), -1)
	for _, place := range places {
		code += fmt.Sprintf("_Static_assert(offsetof(OrtApi, %s) == %s * sizeof(void *), \"%[1]s\");\n", place[1], place[2])
	}
	compile := exec.Command("cc", "-fsyntax-only", "-I", bindingFolder(t), "-xc", "-")
	compile.Stdin = strings.NewReader(code)
	if output, err := compile.CombinedOutput(); err != nil || len(places) == 0 {
		t.Errorf("of %d places: %v: %s", len(places), err, output)
	}
}

// C's linker does not check types, so a wrapper whose parameters changed would corrupt memory.
func TestBindingIsUnchanged(t *testing.T) {
	theirs, err := os.ReadFile(filepath.Join(bindingFolder(t), "onnxruntime_wrapper.c"))
	if err != nil {
		t.Fatal(err)
	}
	ours := sources(t)
	squeeze := func(code []byte) string { return strings.Join(strings.Fields(string(code)), "") }
	declarations := regexp.MustCompile(`(?m)^extern (.*);$`).FindAllSubmatch(ours, -1)
	if len(declarations) == 0 {
		t.Fatal("the package declares no wrapper")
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

func TestLibraryIsFoundInTheAddonThenBesideTheExecutableThenInPython(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "modèles [1]")
	home := filepath.Join(dir, "bin")
	in := func(python string) func() []string { return func() []string { return packageFolders(python) } }
	if got := find(home, in(filepath.Join(dir, "no-python"))); got != "" {
		t.Errorf("found %q", got)
	}
	t.Setenv("PYTHONPATH", dir)
	touch(t, dir, "onnxruntime", "capi", "libonnxruntime_providers_shared.so")
	for _, name := range []string{
		"onnxruntime/capi/libonnxruntime.so.1.31.1", "bin/" + libraryName(), "bin/nerite-cuda/onnxruntime/capi/libonnxruntime.so.1.32.0",
	} {
		if want, got := touch(t, dir, name), find(home, in("python3")); got != want {
			t.Errorf("found %q, want %q", got, want)
		}
	}
}

func TestOldLibraryIsRefusedEveryTimeWithTelemetryOff(t *testing.T) {
	t.Setenv("ORT_DISABLE_TELEMETRY", "0")
	library := filepath.Join(t.TempDir(), "old.so")
	compile := exec.Command("cc", "-shared", "-fPIC", "-o", library, "-xc", "-")
	compile.Stdin = strings.NewReader(`static void *none(void) { return 0; }
		static char *version(void) { return "1.22.1"; }
		void *OrtGetApiBase(void) { static void *base[] = {none, version}; return base; }`)
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	for attempt := range 2 {
		if _, _, err := Load(library, ""); !strings.Contains(fmt.Sprint(err), library+": it is version 1.22.1, and the oldest that works is 1.23") {
			t.Errorf("attempt %d: %v", attempt, err)
		}
	}
	if got := os.Getenv("ORT_DISABLE_TELEMETRY"); got != "1" {
		t.Errorf("ORT_DISABLE_TELEMETRY is %q", got)
	}
}
