package gpu

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

// fakeDriver returns a stand-in for a machine with three GPUs, which are all visible.
func fakeDriver(t *testing.T, flags ...string) string {
	t.Helper()
	t.Setenv("STANDIN_GPUS", "3")
	t.Setenv(visibleDevices, "")
	os.Unsetenv(visibleDevices)
	library := filepath.Join(t.TempDir(), "driver.so")
	if output, err := exec.Command("cc", append(flags, "-shared", "-fPIC", "-o", library, "testdata/driver.c")...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return library
}

func TestDevicesAreNumberedAsCUDAShowsThem(t *testing.T) {
	library := fakeDriver(t)
	t.Setenv(visibleDevices, "2,0")
	want := []Device{{"Stand-in C", "8.2", 80 << 30, "0000:02:00.0"}, {"Stand-in A", "8.0", 80 << 30, "0000:00:00.0"}}
	if got, err := devices(library, nil); !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestAbsenceNamesItsCauseAndWhetherAGPUGoesUnused(t *testing.T) {
	absent, library := filepath.Join(t.TempDir(), "absent.so"), fakeDriver(t)
	for _, c := range []struct {
		library, variable, text string
		card, unusable          bool
	}{
		{absent, "", "no usable NVIDIA driver is installed", false, false},
		{absent, "", "--gpus all", true, true},
		{absent, "CUDA_VISIBLE_DEVICES=-1", "absent.so", true, false},
		{fakeDriver(t, "-DcuCtxPushCurrent_v2=older"), "", "has no function cuCtxPushCurrent_v2", true, true},
		{library, "STANDIN_INIT=34", "no usable NVIDIA driver", false, false},
		{library, "STANDIN_INIT=803", "driver mismatch (CUDA error 803); reboot", false, true},
		{library, "STANDIN_GPUS=0", "finds no GPU", false, false},
		{library, "CUDA_VISIBLE_DEVICES=7", `CUDA_VISIBLE_DEVICES is "7"`, true, true},
		{library, "CUDA_VISIBLE_DEVICES=", `CUDA_VISIBLE_DEVICES is ""`, true, false},
	} {
		t.Run(c.text, func(t *testing.T) {
			if name, value, ok := strings.Cut(c.variable, "="); ok {
				t.Setenv(name, value)
			}
			found, err := devices(c.library, func() bool { return c.card })
			if found != nil || !strings.Contains(fmt.Sprint(err), c.text) || errors.Is(err, ErrUnusable) != c.unusable {
				t.Errorf("got %v, %v; want unusable to be %v", found, err, c.unusable)
			}
		})
	}
}

func TestOnlyAnNVIDIADisplayControllerIsACard(t *testing.T) {
	bus := t.TempDir()
	for i, c := range [][2]string{{"0x8086", "0x030000"}, {"0x10de", "0x040300"}, {"0x10de", "0x030200"}} {
		slot := filepath.Join(bus, fmt.Sprint(i))
		if err := errors.Join(os.Mkdir(slot, 0o755), os.WriteFile(slot+"/vendor", []byte(c[0]+"\n"), 0o644),
			os.WriteFile(slot+"/class", []byte(c[1]+"\n"), 0o644)); err != nil {
			t.Fatal(err)
		}
		if got := cardIn(bus); got != (i == 2) {
			t.Errorf("with %v: got %v", c, got)
		}
	}
}

func TestOnlyLastingErrorsAreFaults(t *testing.T) {
	for code, fatal := range map[int]bool{0: false, 2: false, 700: true} { // 2 is a lack of memory.
		library := fakeDriver(t, fmt.Sprint("-DCONTEXT_ERROR=", code))
		if err := fault(library, 0); (err != nil) != fatal {
			t.Errorf("code %d gives %v", code, err)
		}
	}
}

func TestCollectorNamesWhyItHasNothing(t *testing.T) {
	library := fakeDriver(t)
	visible, _ := devices(library, nil)
	_, absent := newCollector(filepath.Join(t.TempDir(), "absent.so"), visible)
	_, denied := newCollector(library, visible[2:])
	t.Setenv("STANDIN_INIT", "18")
	_, mismatch := newCollector(library, visible)
	for text, err := range map[string]error{"absent.so": absent, "finds no GPU": denied, "driver mismatch": mismatch} {
		if !strings.Contains(fmt.Sprint(err), text) {
			t.Errorf("got %v; want an error with %q", err, text)
		}
	}
}

func TestMetricsHaveTritonsNamesAndUnits(t *testing.T) {
	library := fakeDriver(t)
	t.Setenv(visibleDevices, "1,0,2")
	visible, _ := devices(library, nil)
	c, err := newCollector(library, visible)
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
			key := fmt.Sprint(family.GetType(), " ", family.GetName())
			for _, label := range m.Label {
				key += " " + label.GetName() + "=" + label.GetValue()
			}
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

		"GAUGE nerite_gpu_info device=0 gpu_name=Stand-in B gpu_uuid=GPU-1": 1,
		"GAUGE nerite_gpu_info device=1 gpu_name=Stand-in A gpu_uuid=GPU-0": 1,
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}
