package gpu

/*
#include <stdio.h>

static int nvml_init(void *f) { return ((int (*)(void))f)(); }
static int nvml_device(void *f, _GoString_ address, void **device) {
	char text[32] = {0};
	snprintf(text, sizeof text, "%.*s", (int)_GoStringLen(address), _GoStringPtr(address));
	return ((int (*)(const char *, void **))f)(text, device);
}
static int nvml_uuid(void *f, void *device, char *uuid, unsigned size) {
	return ((int (*)(void *, char *, unsigned))f)(device, uuid, size);
}
static int nvml_read(void *f, void *device, void *result) { return ((int (*)(void *, void *))f)(device, result); }
static const char *nvml_error(void *f, int code) { return ((const char *(*)(int))f)(code); }
*/
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"unsafe"

	"github.com/prometheus/client_golang/prometheus"
)

// Collector returns Triton's GPU metrics, read from NVML at each scrape, for the GPUs that CUDA
// shows to this process. It fails where NVML or a GPU is missing.
func Collector() (prometheus.Collector, error) {
	visible, err := Devices()
	if err != nil {
		return nil, err
	}
	return newCollector("libnvidia-ml.so.1", visible)
}

type collector struct {
	nvml    functions
	devices []device
	numbers []prometheus.Metric

	info, utilization, memoryTotal, memoryUsed, power, powerLimit, energy *prometheus.Desc
}

type device struct {
	handle unsafe.Pointer
	uuid   string
	// energyAtStart is in millijoules. NVML counts from when the driver was loaded.
	energyAtStart uint64
}

func newCollector(library string, visible []Device) (prometheus.Collector, error) {
	nvml, err := open(library, "nvmlInit_v2", "nvmlErrorString",
		"nvmlDeviceGetHandleByPciBusId_v2", "nvmlDeviceGetUUID", "nvmlDeviceGetUtilizationRates",
		"nvmlDeviceGetMemoryInfo", "nvmlDeviceGetPowerUsage", "nvmlDeviceGetPowerManagementLimit",
		"nvmlDeviceGetTotalEnergyConsumption")
	if err != nil {
		return nil, fmt.Errorf("NVML is not installed: %w", err)
	}
	describe := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, []string{"gpu_uuid"}, nil)
	}
	c := &collector{
		nvml: nvml,
		info: prometheus.NewDesc("nerite_gpu_info", "The number that instance_group gives a GPU, and its name.",
			[]string{"gpu_uuid", "device", "gpu_name"}, nil),
		utilization: describe("nv_gpu_utilization", "Share of the time that the GPU was busy, from 0 to 1."),
		memoryTotal: describe("nv_gpu_memory_total_bytes", "Memory that the GPU has."),
		memoryUsed:  describe("nv_gpu_memory_used_bytes", "Memory in use on the GPU."),
		power:       describe("nv_gpu_power_usage", "Watts that the GPU draws."),
		powerLimit:  describe("nv_gpu_power_limit", "Watts that the GPU may draw."),
		energy:      describe("nv_energy_consumption", "Joules that the GPU has used since the server started."),
	}
	if err := c.findDevices(visible); err != nil {
		return nil, err
	}
	return c, nil
}

// findDevices goes by PCI address, because NVML has its own numbers and ignores CUDA_VISIBLE_DEVICES.
func (c *collector) findDevices(visible []Device) error {
	if code := C.nvml_init(c.nvml["nvmlInit_v2"]); code != 0 {
		return fmt.Errorf("NVML reports: %s", C.GoString(C.nvml_error(c.nvml["nvmlErrorString"], code)))
	}
	for number, gpu := range visible {
		var handle unsafe.Pointer
		var uuid [96]C.char
		if C.nvml_device(c.nvml["nvmlDeviceGetHandleByPciBusId_v2"], gpu.address, &handle) != 0 ||
			C.nvml_uuid(c.nvml["nvmlDeviceGetUUID"], handle, &uuid[0], C.unsigned(len(uuid))) != 0 {
			continue
		}
		d := device{handle: handle, uuid: C.GoString(&uuid[0])}
		c.numbers = append(c.numbers, prometheus.MustNewConstMetric(c.info, prometheus.GaugeValue, 1, d.uuid, strconv.Itoa(number), gpu.Name))
		if slices.ContainsFunc(c.devices, func(other device) bool { return other.uuid == d.uuid }) {
			continue // The partitions of one card share its sensors.
		}
		d.energyAtStart, _ = read[uint64](c.nvml["nvmlDeviceGetTotalEnergyConsumption"], d)
		c.devices = append(c.devices, d)
	}
	if len(c.devices) == 0 {
		return errors.New("NVML finds no GPU")
	}
	return nil
}

// read calls a function that fills in a T, and reports whether the device supports it.
func read[T any](function unsafe.Pointer, d device) (T, bool) {
	var result T
	code := C.nvml_read(function, d.handle, unsafe.Pointer(&result))
	return result, code == 0
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.info, c.utilization, c.memoryTotal, c.memoryUsed, c.power, c.powerLimit, c.energy} {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for _, number := range c.numbers {
		out <- number
	}
	for _, d := range c.devices {
		gauge := func(desc *prometheus.Desc, value float64) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, d.uuid)
		}
		if percent, ok := read[struct{ gpu, _ uint32 }](c.nvml["nvmlDeviceGetUtilizationRates"], d); ok {
			gauge(c.utilization, float64(percent.gpu)/100)
		}
		if memory, ok := read[struct{ total, _, used uint64 }](c.nvml["nvmlDeviceGetMemoryInfo"], d); ok {
			gauge(c.memoryTotal, float64(memory.total))
			gauge(c.memoryUsed, float64(memory.used))
		}
		if milliwatts, ok := read[uint32](c.nvml["nvmlDeviceGetPowerUsage"], d); ok {
			gauge(c.power, float64(milliwatts)/1000)
		}
		if milliwatts, ok := read[uint32](c.nvml["nvmlDeviceGetPowerManagementLimit"], d); ok {
			gauge(c.powerLimit, float64(milliwatts)/1000)
		}
		if total, ok := read[uint64](c.nvml["nvmlDeviceGetTotalEnergyConsumption"], d); ok && total >= d.energyAtStart {
			out <- prometheus.MustNewConstMetric(c.energy, prometheus.CounterValue, float64(total-d.energyAtStart)/1000, d.uuid)
		}
	}
}
