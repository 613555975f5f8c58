package stats

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/procfs"
)

var (
	cpuUtilization = prometheus.NewDesc("nv_cpu_utilization", "Share of all cores that was busy since the scrape before, from 0 to 1.", nil, nil)
	memoryTotal    = prometheus.NewDesc("nv_cpu_memory_total_bytes", "The machine's memory.", nil, nil)
	memoryUsed     = prometheus.NewDesc("nv_cpu_memory_used_bytes", "The machine's memory that is not available.", nil, nil)
)

type machine struct {
	mu          sync.Mutex // Guards the fields below.
	busy, idle  float64
	utilization float64
}

// NewMachine returns Triton's CPU metrics. They exist where /proc does.
func NewMachine() prometheus.Collector { return &machine{} }

func (m *machine) Describe(out chan<- *prometheus.Desc) {
	out <- cpuUtilization
	out <- memoryTotal
	out <- memoryUsed
}

func (m *machine) Collect(out chan<- prometheus.Metric) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return
	}
	if stat, err := proc.Stat(); err == nil {
		out <- prometheus.MustNewConstMetric(cpuUtilization, prometheus.GaugeValue, m.update(stat.CPUTotal))
	}
	if memory, err := proc.Meminfo(); err == nil && memory.MemTotalBytes != nil && memory.MemAvailableBytes != nil {
		out <- prometheus.MustNewConstMetric(memoryTotal, prometheus.GaugeValue, float64(*memory.MemTotalBytes))
		out <- prometheus.MustNewConstMetric(memoryUsed, prometheus.GaugeValue, float64(*memory.MemTotalBytes-*memory.MemAvailableBytes))
	}
}

func (m *machine) update(cpu procfs.CPUStat) float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	busy, idle := cpu.User+cpu.Nice+cpu.System+cpu.IRQ+cpu.SoftIRQ+cpu.Steal, cpu.Idle+cpu.Iowait
	if passed := busy - m.busy + idle - m.idle; passed > 0 {
		m.busy, m.idle, m.utilization = busy, idle, (busy-m.busy)/passed
	}
	return m.utilization
}
