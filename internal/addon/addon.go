// Package addon knows the large, optional libraries that `nerite install` puts beside the executable.
package addon

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/nerite-server/nerite/internal/gpu"
)

// An Addon is a set of wheels, of which only the native libraries are used.
type Addon string

// The add-ons, by the names that the command takes.
const (
	CPU      Addon = "cpu"
	CUDA     Addon = "cuda"
	OpenVINO Addon = "openvino"
)

// OldestCUDA is the oldest major version of CUDA for which there is a runtime to install.
const OldestCUDA = 12

const (
	cpuRuntime    = "onnxruntime==1.32.0"
	cuda13Runtime = "onnxruntime-gpu[cuda,cudnn]==1.32.0"
	// This is the last release that was built for CUDA 12.
	cuda12Runtime  = "onnxruntime-gpu[cuda,cudnn]==1.26.0"
	openVINOPlugin = "onnxruntime-ep-openvino==1.8.1"
	// CUDA 13 dropped the GPUs before this compute capability.
	cuda13Capability = 7.5
)

// Home returns the folder of the executable, after any links, or "" if the system does not tell.
func Home() string {
	executable, err := os.Executable()
	if err == nil {
		executable, err = filepath.EvalSymlinks(executable)
	}
	if err != nil {
		return ""
	}
	return filepath.Dir(executable)
}

// Folder returns where the add-on of the executable in home lies.
func (a Addon) Folder(home string) string {
	if home == "" {
		return "" // Libraries are never taken from the working directory.
	}
	return filepath.Join(home, "nerite-"+string(a))
}

// Requirement returns what pip has to install on this machine. Where there is no driver, as while
// an image is built, that is the newest.
func (a Addon) Requirement() string {
	switch a {
	case CPU:
		return cpuRuntime
	case OpenVINO:
		return openVINOPlugin
	case CUDA:
	}
	if major, _ := gpu.DriverVersion(); major == OldestCUDA {
		return cuda12Runtime
	}
	devices, _ := gpu.Devices()
	for _, device := range devices {
		if capability, _ := strconv.ParseFloat(device.Capability, 64); capability < cuda13Capability {
			return cuda12Runtime
		}
	}
	return cuda13Runtime
}

// Advice tells a user how to get the add-on. A program that embeds the server has no such command.
func (a Addon) Advice() string {
	if program := os.Args[0]; strings.HasPrefix(filepath.Base(program), "nerite") {
		return fmt.Sprintf("run `%s install %s`", program, a)
	}
	return fmt.Sprintf("run `pip install --target %s '%s'`", a.Folder(Home()), a.Requirement())
}
