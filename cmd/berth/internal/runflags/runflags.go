// Package runflags turns the flags of `berth run` into a TaskSpec. It reads
// their syntax, which is Docker's. Whether the task can run is for the daemon to say.
package runflags

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"

	"github.com/berth/berth/messages/berthv1"
)

// Flags holds the text of the flags until Spec reads it.
type Flags struct {
	gpus, gpuModel, gpuMemory          string
	cpus, memory, restart              string
	name, workingDir, network          string
	env, volumes                       []string
	privileged, noWait, removeWhenDone bool
}

// Add declares the flags that describe a task.
func Add(set *pflag.FlagSet) *Flags {
	f := new(Flags)
	set.StringVar(&f.gpus, "gpus", "", "the `GPUS` to run on: N, all, device=0,2 or mig=PROFILE[,count=N]")
	set.StringVar(&f.gpuModel, "gpu-model", "", "take only GPUs whose model contains `TEXT`, such as a100")
	set.StringVar(&f.gpuMemory, "gpu-memory", "", "take only GPUs with at least `SIZE` of memory, such as 40g")
	set.StringVar(&f.cpus, "cpus", "", "limit the task to `N` CPUs, and reserve them")
	set.StringVarP(&f.memory, "memory", "m", "", "limit the task to `SIZE` of memory, such as 16g, and reserve it")
	set.StringVar(&f.name, "name", "", "give the task a `NAME`")
	set.StringArrayVarP(&f.env, "env", "e", nil, "set a variable: `NAME=VALUE`, or NAME to pass yours on")
	set.StringArrayVarP(&f.volumes, "volume", "v", nil, "mount a path or a named volume: `SOURCE:TARGET[:ro]`")
	set.StringVarP(&f.workingDir, "workdir", "w", "", "start in `DIR`, inside the container")
	set.StringVar(&f.network, "network", "", "join one of the engine's networks, by `NAME`")
	set.BoolVar(&f.privileged, "privileged", false, "run a privileged container; it still opens only its own GPUs")
	set.BoolVar(&f.noWait, "no-wait", false, "fail rather than queue")
	set.BoolVar(&f.removeWhenDone, "rm", false, "remove the container and free the name when the task ends")
	set.StringVar(&f.restart, "restart", "", "run again by `POLICY`: no, on-failure[:N], always or unless-stopped")
	return f
}

// Spec describes the task that runs command in image. It asks lookupEnv for the
// value of each -e that has none.
func (f *Flags) Spec(image string, command []string, lookupEnv func(string) (string, bool)) (*berthv1.TaskSpec, error) {
	spec := &berthv1.TaskSpec{
		Image:      image,
		Command:    command,
		Name:       f.name,
		WorkingDir: f.workingDir,
		Network:    f.network,
		Privileged: f.privileged,
		NoWait:     f.noWait,
		AutoRemove: f.removeWhenDone,
	}
	for _, text := range slices.Concat(command, f.volumes, []string{image, f.name, f.workingDir, f.network, f.gpus, f.gpuModel}) {
		if !utf8.ValidString(text) {
			return nil, fmt.Errorf("%q is not UTF-8, the only text that the engine can pass on", text)
		}
	}

	var err error
	if spec.Gpus, err = f.gpuRequest(); err != nil {
		return nil, err
	}
	if spec.Cpus, err = parseCPUs(f.cpus); err != nil {
		return nil, invalid("--cpus", f.cpus, err)
	}
	if spec.MemoryBytes, err = parseSize(f.memory, units.RAMInBytes); err != nil {
		return nil, invalid("--memory", f.memory, err)
	}
	if spec.Restart, err = parseRestart(f.restart); err != nil {
		return nil, invalid("--restart", f.restart, err)
	}
	if spec.Env, err = parseEnv(f.env, lookupEnv); err != nil {
		return nil, err
	}
	for _, volume := range f.volumes {
		mount, err := parseVolume(volume)
		if err != nil {
			return nil, invalid("--volume", volume, err)
		}
		spec.Mounts = append(spec.Mounts, mount)
	}
	return spec, nil
}

func invalid(flag, value string, cause error) error {
	return fmt.Errorf("invalid %s %q: %w", flag, value, cause)
}

func parseCPUs(text string) (float64, error) {
	if text == "" {
		return 0, nil
	}
	cpus, err := strconv.ParseFloat(text, 64)
	if err != nil || cpus < 0 || math.IsNaN(cpus) || math.IsInf(cpus, 0) {
		return 0, errors.New("give a number of CPUs, such as 4 or 0.5")
	}
	return cpus, nil
}

func parseSize(text string, parse func(string) (int64, error)) (int64, error) {
	if text == "" {
		return 0, nil
	}
	// What a size beyond int64 becomes depends on the processor.
	bytes, err := parse(text)
	if err != nil || bytes < 0 || bytes == math.MaxInt64 {
		return 0, errors.New("give a size, such as 512m or 16g")
	}
	return bytes, nil
}

func parseRestart(text string) (*berthv1.RestartPolicy, error) {
	mode, limit, limited := strings.Cut(text, ":")
	switch {
	case text == "" || text == berthv1.RestartNo:
		return nil, nil
	case mode == berthv1.RestartOnFailure && limited:
		restarts, err := strconv.ParseUint(limit, 10, 31)
		if err != nil {
			return nil, errors.New("the most restarts must be a whole number, as in on-failure:3")
		}
		return &berthv1.RestartPolicy{Mode: mode, MaxRestarts: int32(restarts)}, nil
	case text == berthv1.RestartOnFailure || text == berthv1.RestartAlways || text == berthv1.RestartUnlessStopped:
		return &berthv1.RestartPolicy{Mode: mode}, nil
	}
	return nil, errors.New("use no, on-failure, on-failure:N, always or unless-stopped")
}

// parseEnv keeps values out of its errors, since they are often secrets.
func parseEnv(entries []string, lookupEnv func(string) (string, bool)) (map[string]string, error) {
	env := make(map[string]string, len(entries))
	for _, entry := range entries {
		name, value, set := strings.Cut(entry, "=")
		if name == "" {
			return nil, errors.New("an --env has no name: write NAME=VALUE, or NAME to pass yours on")
		}
		if !set {
			value, set = lookupEnv(name)
		}
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return nil, invalid("--env", name, errors.New("it is not UTF-8, the only text that the engine can pass on"))
		}
		if set {
			env[name] = value
		}
	}
	return env, nil
}
