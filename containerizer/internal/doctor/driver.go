package doctor

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/berth/berth/gpu"
)

const (
	gpuIsolator = "gpu/nvidia"

	nvidiaVendor = "0x10de"
	displayClass = "0x03"
)

var moduleVersion = regexp.MustCompile(`\b[0-9]{3,}(\.[0-9]+)+\b`)

// checkDriver looks at the kernel's half of the driver, and checkNVML at the library's.
func checkDriver(config gpu.Config) Check {
	if config.Simulate != "" {
		return skipped("driver", "the GPUs are simulated")
	}
	if text, err := os.ReadFile(kernelPath(config.DriverRoot, "proc", "driver/nvidia/version")); err == nil {
		return passed("driver", strings.TrimSpace("the kernel module is loaded: NVIDIA "+string(moduleVersion.Find(text))))
	}

	const unloaded = "the machine has an NVIDIA GPU, and the driver's kernel module is not loaded"
	switch drivers := boundDrivers(config.DriverRoot); {
	case len(drivers) == 0:
		return Check{"driver", Warning, "no NVIDIA driver is loaded, and there is no NVIDIA GPU on the PCI bus",
			"to try berth without GPUs, give the daemon --simulate-gpus 4"}
	case slices.Contains(drivers, "nouveau"):
		return Check{"driver", Failed, unloaded + ": nouveau has the card", "install NVIDIA's driver, blacklist nouveau, and reboot"}
	}
	return Check{"driver", Failed, unloaded,
		"install NVIDIA's driver and run `sudo modprobe nvidia`; after a kernel upgrade, `dkms status` shows whether the module was rebuilt"}
}

// kernelPath prefers the driver root's own proc or sys, if it has one.
func kernelPath(root, filesystem, name string) string {
	if entries, _ := os.ReadDir(filepath.Join(root, filesystem)); root == "" || len(entries) == 0 {
		root = "/"
	}
	return filepath.Join(root, filesystem, name)
}

// boundDrivers names the kernel driver of each NVIDIA card on the PCI bus.
func boundDrivers(root string) []string {
	bus := kernelPath(root, "sys", "bus/pci/devices")
	devices, _ := os.ReadDir(bus)
	var drivers []string
	for _, device := range devices {
		folder := filepath.Join(bus, device.Name())
		vendor, _ := os.ReadFile(filepath.Join(folder, "vendor"))
		class, _ := os.ReadFile(filepath.Join(folder, "class"))
		if strings.HasPrefix(string(vendor), nvidiaVendor) && strings.HasPrefix(string(class), displayClass) {
			driver, _ := os.Readlink(filepath.Join(folder, "driver"))
			drivers = append(drivers, filepath.Base(driver))
		}
	}
	return drivers
}

func checkNVML(config gpu.Config, inventory gpu.Inventory, err error) Check {
	switch {
	case err != nil:
		return Check{"nvml", Failed, err.Error(), flagRemedy}
	case inventory.Broken != "":
		return Check{"nvml", Failed, inventory.Broken, "mend the driver until `nvidia-smi` works; GPU tasks wait meanwhile, and the daemon needs no restart"}
	case len(inventory.GPUs) == 0:
		return withoutGPUs(config, inventory)
	case !inventory.Isolated:
		return Check{"nvml", Warning, fmt.Sprintf("%d GPUs are only counted, and nothing is isolated", len(inventory.GPUs)),
			"install NVIDIA's driver, and keep gpu/nvidia in --isolation"}
	}

	kinds := map[string]int{}
	for _, g := range inventory.GPUs {
		if len(g.Nodes) == 0 {
			return Check{"nvml", Failed, fmt.Sprintf("GPU %d (%s) is lost; berth hands out the others", g.Index, g.UUID),
				"look for its Xid in `dmesg`, reboot, then run `berth gpus undrain` on it"}
		}
		kinds[strings.TrimSuffix(g.Model+" MIG "+g.MIGProfile, " MIG ")]++
	}
	var counts []string
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		counts = append(counts, fmt.Sprintf("%d x %s", kinds[kind], kind))
	}
	source := "driver " + inventory.DriverVersion
	if config.Simulate != "" {
		source = "simulated"
	}
	return passed("nvml", fmt.Sprintf("%s (%s)", strings.Join(counts, ", "), source))
}

// withoutGPUs tells a machine that has none from one whose library is missing.
func withoutGPUs(config gpu.Config, inventory gpu.Inventory) Check {
	detail := "only tasks that need no GPU can run: " + inventory.Absent
	wanted := slices.Contains(config.Isolation, gpuIsolator)
	if wanted && !inventory.Isolated && checkDriver(config).Status == OK {
		return Check{"nvml", Failed, detail, "install the libraries that go with the loaded module, or say where they are with --driver-root"}
	}
	return Check{Name: "nvml", Status: Warning, Detail: detail}
}
