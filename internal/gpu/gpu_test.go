package gpu

import (
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

func fakeDriver(t *testing.T, gpus, initCode int) string {
	t.Helper()
	library := filepath.Join(t.TempDir(), "driver.so")
	compile := exec.Command("cc", "-shared", "-fPIC", fmt.Sprint("-DGPUS=", gpus), fmt.Sprint("-DINIT=", initCode),
		"-o", library, "testdata/driver.c")
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return library
}

func TestCountsAndDescribesGPUs(t *testing.T) {
	library := fakeDriver(t, 2, 0)
	if n, err := count(library); n != 2 || err != nil {
		t.Errorf("count = %d, %v; want 2", n, err)
	}
	if got, err := capability(library, 1); got != "8.6" || err != nil {
		t.Errorf("capability = %q, %v; want 8.6", got, err)
	}
	if _, err := capability(library, 2); !strings.Contains(fmt.Sprint(err), "invalid device ordinal") {
		t.Errorf("capability of a missing GPU: %v", err)
	}
}

func TestAbsenceNamesItsCause(t *testing.T) {
	t.Setenv("CUDA_VISIBLE_DEVICES", "7")
	for _, c := range []struct{ library, cuda, nvml string }{
		{filepath.Join(t.TempDir(), "absent.so"), "no NVIDIA driver is installed", "absent.so"},
		{fakeDriver(t, 1, 803), "driver mismatch (CUDA error 803)", "driver mismatch"},
		{fakeDriver(t, 0, 0), `finds no GPU; CUDA_VISIBLE_DEVICES is "7"`, "finds no GPU"},
	} {
		if n, err := count(c.library); n != 0 || !strings.Contains(fmt.Sprint(err), c.cuda) {
			t.Errorf("count = %d, %v; want an error with %q", n, err, c.cuda)
		}
		if _, err := newCollector(c.library); !strings.Contains(fmt.Sprint(err), c.nvml) {
			t.Errorf("collector: %v; want an error with %q", err, c.nvml)
		}
	}
}

func TestMetricsHaveTritonsNamesAndUnits(t *testing.T) {
	c, err := newCollector(fakeDriver(t, 3, 0))
	if err != nil {
		t.Fatal(err)
	}
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]float64{}
	for _, family := range families {
		for _, m := range family.Metric {
			key := fmt.Sprintf("%v %s %s=%s", family.GetType(), family.GetName(), m.Label[0].GetName(), m.Label[0].GetValue())
			got[key] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
		}
	}
	want := map[string]float64{
		"GAUGE nv_gpu_utilization gpu_uuid=GPU-0":        0.25,
		"GAUGE nv_gpu_utilization gpu_uuid=GPU-1":        0.75,
		"GAUGE nv_gpu_memory_total_bytes gpu_uuid=GPU-0": 80 << 30,
		"GAUGE nv_gpu_memory_total_bytes gpu_uuid=GPU-1": 80 << 30,
		"GAUGE nv_gpu_memory_used_bytes gpu_uuid=GPU-0":  10 << 30,
		"GAUGE nv_gpu_memory_used_bytes gpu_uuid=GPU-1":  10 << 30,
		"GAUGE nv_gpu_power_usage gpu_uuid=GPU-0":        71.5,
		"GAUGE nv_gpu_power_limit gpu_uuid=GPU-0":        700,
		"COUNTER nv_energy_consumption gpu_uuid=GPU-0":   2.5,
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}
