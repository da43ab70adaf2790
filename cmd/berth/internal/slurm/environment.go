package slurm

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
)

// An environment is a process's variables.
type environment map[string]string

func ownEnvironment() environment {
	env := environment{}
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	return env
}

// number is 0 for a variable that is not set.
func (env environment) number(name string) int {
	number, _ := strconv.Atoi(env[name])
	return number
}

// set gives one value to variables whose names follow SLURM_.
func (env environment) set(value any, names ...string) {
	for _, name := range names {
		env["SLURM_"+name] = fmt.Sprint(value)
	}
}

func (env environment) inJob() bool { return env["SLURM_JOB_ID"] != "" && env["BERTH_TASK_ID"] != "" }

// export applies --export. Whatever that says, Slurm's commands must still be found and work.
func (env environment) export(s setting) {
	if s.name == "" {
		return
	}
	all, entries := maps.Clone(env), strings.Split(s.value, ",")
	if !slices.ContainsFunc(entries, func(entry string) bool { return strings.EqualFold(entry, "ALL") }) {
		maps.DeleteFunc(env, func(name, _ string) bool {
			needed := slices.Contains([]string{"PATH", "HOME", "USER", "LOGNAME", "SHELL", "CUDA_VISIBLE_DEVICES"}, name)
			return !needed && !strings.HasPrefix(name, "SLURM") && !strings.HasPrefix(name, "BERTH_")
		})
	}
	for _, entry := range entries {
		if name, value, assigned := strings.Cut(entry, "="); assigned {
			env[name] = value
		} else if value, has := all[name]; has {
			env[name] = value
		}
	}
}
