//go:build cgo

package gpu_test

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/gpu"
	"github.com/berth/berth/gpu/gputest"
)

// noSuchPID is above the kernel's limit.
const noSuchPID = 1<<22 + 1

func hardwareFaults(sample gpu.Sample) []string {
	var uuids []string
	for _, fault := range sample.Faults {
		if fault.Hardware {
			uuids = append(uuids, fault.UUID)
		}
	}
	return uuids
}

func TestOnlyHardwareXidsTakeAGPUOutOfUse(t *testing.T) {
	driver, config := standIn(t, "3")
	gpus := driver.GPUs()
	machine := open(t, selecting(t, config, "gpus:2", "0", "1"))
	sample(t, machine)
	for code, hardware := range map[uint64]bool{13: false, 31: false, 43: false, 45: false, 48: true, 79: true, 95: true, 119: true, 9999: true} {
		driver.RaiseXid(gpus[1].UUID, code)
		driver.RaiseXid(gpus[1].UUID, code)
		driver.RaiseXid(gpus[2].UUID, code) // not ours
		faults := sample(t, machine).Faults
		if len(faults) != 1 || faults[0].UUID != gpus[1].UUID || faults[0].Hardware != hardware || !strings.HasPrefix(faults[0].Cause, fmt.Sprintf("Xid %d: ", code)) {
			t.Errorf("Xid %d gave %+v", code, faults)
		}
	}
}

func TestAnXidConcernsOneMIGInstanceOrAllOfItsCard(t *testing.T) {
	driver, config := standIn(t, "a100-mig")
	machine := open(t, config)
	sample(t, machine)
	instances := each(driver.Instances(), func(g gputest.GPU) string { return g.UUID })
	driver.RaiseXid(instances[2], 94)
	wantList(t, "faults", hardwareFaults(sample(t, machine)), instances[2])
	driver.RaiseXid(driver.GPUs()[1].UUID, 79)
	wantList(t, "faults", hardwareFaults(sample(t, machine)), instances[7:]...)
	driver.SetLost(driver.GPUs()[0].UUID, true)
	wantList(t, "faults", hardwareFaults(sample(t, machine)), instances[:7]...)
}

func TestEachECCErrorIsReportedOnceEvenAcrossARestart(t *testing.T) {
	driver, config := standIn(t, "2")
	bad := driver.GPUs()[1].UUID
	driver.SetECCErrors(bad, 2)
	machine := open(t, config)
	wantList(t, "faults at the start", hardwareFaults(sample(t, machine)), bad)
	wantList(t, "faults after that", hardwareFaults(sample(t, machine)))

	closeMachine(t, machine)
	machine = open(t, config)
	wantList(t, "faults after a restart", hardwareFaults(sample(t, machine)))
	driver.SetECCErrors(bad, 0)
	wantList(t, "faults after a reset", hardwareFaults(sample(t, machine)))
	driver.SetECCErrors(bad, 1)
	wantList(t, "faults after a new error", hardwareFaults(sample(t, machine)), bad)
}

func TestALostGPUKeepsItsNameAndTheRestWork(t *testing.T) {
	for _, evidence := range []string{"procfs", "memory", "both"} {
		t.Run(evidence, func(t *testing.T) {
			driver, config := standIn(t, "dgx-a100")
			all := each(driver.GPUs(), func(g gputest.GPU) string { return g.UUID })
			if evidence != "procfs" {
				earlier := open(t, config)
				sample(t, earlier)
				closeMachine(t, earlier)
			}
			if evidence == "memory" {
				if err := os.RemoveAll(filepath.Join(driver.Root(), "proc/driver/nvidia/gpus")); err != nil {
					t.Fatal(err)
				}
			}
			driver.SetLost(all[1], true)
			driver.SetLost(all[6], true)

			machine := open(t, config)
			got := sample(t, machine)
			wantList(t, "GPUs", uuids(got.Inventory.GPUs), all...)
			wantList(t, "faults", hardwareFaults(got), all[1], all[6])
			wantList(t, "a lost GPU's nodes", got.Inventory.GPUs[1].Nodes)
			wantGuarded(t, got.Inventory, "/dev/nvidia3", "/dev/nvidia4")
			if len(got.Readings) != 6 || !strings.Contains(got.Faults[0].Cause, "GPU is lost") {
				t.Errorf("readings = %v, faults = %v", got.Readings, got.Faults)
			}

			driver.SetLost(all[1], false)
			driver.Remove(all[7])
			wantList(t, "faults later", hardwareFaults(sample(t, machine)), all[6], all[7])
		})
	}
}

// startAs starts a process that the kernel knows by name.
func startAs(t *testing.T, name string) int {
	t.Helper()
	link := filepath.Join(t.TempDir(), name)
	if err := os.Symlink("/bin/sleep", link); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), link, "600")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // it was killed
	return cmd.Process.Pid
}

func TestAGPUInUseSaysByWhom(t *testing.T) {
	driver, config := standIn(t, "1")
	machine := open(t, config)
	uuid := driver.GPUs()[0].UUID
	me, err := user.Current()
	if err != nil {
		t.Fatal(err)
	}
	const mib = 1 << 20
	python := gputest.Process{PID: startAs(t, "python"), MemoryBytes: 900 * mib}
	xorg := gputest.Process{PID: startAs(t, "Xorg"), MemoryBytes: 2000 * mib, Graphics: true}
	window := gputest.Process{PID: startAs(t, "a\x1b[2Jb"), MemoryBytes: 300 * mib, Graphics: true}
	byPython := fmt.Sprintf("in use by pid %d (%s, python)", python.PID, me.Username)

	for name, test := range map[string]struct {
		processes []gputest.Process
		lingering uint64
		want      string
	}{
		"idle":                    {},
		"computing":               {processes: []gputest.Process{python}, want: byPython},
		"a desktop":               {processes: []gputest.Process{xorg, window}, lingering: 400 * mib},
		"computing on a desktop":  {processes: []gputest.Process{xorg, python}, want: byPython},
		"drawing with no desktop": {processes: []gputest.Process{window}, want: fmt.Sprintf("in use by pid %d (%s, a?[2Jb)", window.PID, me.Username)},
		"lingering":               {lingering: 808 * mib, want: "812 MiB not yet given back"},
		"lingering on a desktop":  {processes: []gputest.Process{xorg}, lingering: 4092 * mib, want: "4096 MiB not yet given back"},
	} {
		driver.SetProcesses(uuid, test.processes...)
		driver.SetLingering(uuid, test.lingering)
		if got := sample(t, machine).Readings[uuid].InUse; got != test.want {
			t.Errorf("%s: in use = %q, want %q", name, got, test.want)
		}
	}
}

func TestReadingsOfWholeGPUsAndInstances(t *testing.T) {
	driver, config := standIn(t, "a100-mig")
	busy, idle := driver.Instances()[0].UUID, driver.Instances()[1].UUID
	driver.SetProcesses(busy, gputest.Process{PID: noSuchPID, MemoryBytes: 96 << 20})
	readings := sample(t, open(t, config)).Readings

	whole := readings[driver.GPUs()[2].UUID]
	wantList(t, "load, temperature and power", []uint32{*whole.LoadPercent, *whole.TemperatureCelsius, *whole.PowerWatts}, 5, 41, 68)
	if r := readings[busy]; r.InUse == "" || *r.MemoryUsedBytes != 100<<20 || r.LoadPercent != nil || *r.TemperatureCelsius != 41 {
		t.Errorf("the busy instance reads %+v", r)
	}
	if readings[idle].InUse != "" {
		t.Errorf("its neighbour is %s", readings[idle].InUse)
	}
}
