package gpu

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/nerite-server/nerite/internal/diagnostic"
)

// ErrUnusable matches the errors that say why a GPU which the machine has cannot be used. Its owner
// expects to be told, unlike one who has no GPU or has hidden it.
var ErrUnusable = errors.New("the GPU cannot be used")

// Unusable returns err, with the same text, as one that matches ErrUnusable.
func Unusable(err error) error { return unusable{err} }

type unusable struct{ error }

func (u unusable) Unwrap() []error { return []error{u.error, ErrUnusable} }

// hasCard finds a GPU that has no driver, or that was not passed to this container.
var hasCard = sync.OnceValue(func() bool { return cardIn("/sys/bus/pci/devices") })

func cardIn(bus string) bool {
	const nvidia, displayController = "0x10de", "0x03"
	entries, _ := os.ReadDir(bus) // Not every system has it.
	for _, entry := range entries {
		has := func(file, prefix string) bool {
			text, _ := os.ReadFile(filepath.Join(bus, entry.Name(), file))
			return strings.HasPrefix(string(text), prefix)
		}
		if has("vendor", nvidia) && has("class", displayController) {
			return true
		}
	}
	return false
}

const visibleDevices = "CUDA_VISIBLE_DEVICES"

// hidden reports whether the user has switched the GPUs off, in one of the two usual ways.
func hidden() bool {
	visible, set := os.LookupEnv(visibleDevices)
	return set && (visible == "" || visible == "-1")
}

// unusableIf marks err where there is a card, unless that was hidden on purpose.
func unusableIf(card bool, err error) error {
	if card && !hidden() {
		return Unusable(err)
	}
	return err
}

// DriverFix is what to do where there is no driver.
const DriverFix = "install NVIDIA's driver, or start the container with `--gpus all`"

func noDriver(cause error, card bool) error {
	return unusableIf(card, diagnostic.WithFix(DriverFix, "no usable NVIDIA driver is installed (%w)", cause))
}

func noneFound(card bool) error {
	if visible, set := os.LookupEnv(visibleDevices); set {
		return unusableIf(card, diagnostic.WithFix("run `unset "+visibleDevices+"`, or set it to a GPU that `nvidia-smi -L` lists",
			"the NVIDIA driver finds no GPU, and %s is %q", visibleDevices, visible))
	}
	return unusableIf(card, diagnostic.WithFix("see that `nvidia-smi -L` lists one, or start the container with `--gpus all`",
		"the NVIDIA driver finds no GPU"))
}

func driverFails(cause error) error {
	return unusableIf(true, &diagnostic.Fixable{Cause: cause,
		Fix: "reboot if the driver was just updated, and otherwise reinstall it until `nvidia-smi` works"})
}
