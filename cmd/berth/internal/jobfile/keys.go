package jobfile

import (
	"cmp"
	"strings"

	"github.com/spf13/pflag"
)

// plurals are the keys whose names are not their flags'.
var plurals = map[string]string{
	"volume": "volumes", "mount": "mounts", "publish": "ports", "label": "labels", "device": "devices", "ulimit": "ulimits",
}

// otherNames are what Docker and Compose call some keys.
var otherNames = map[string]string{
	"cmd": "command", "args": "command", "environment": "env", "net": "network", "network_mode": "network",
	"working_dir": "workdir", "container_name": "name", "mem_limit": "memory", "depends_on": "after",
}

func keyOf(flag string) string { return cmp.Or(plurals[flag], flag) }

func flagOf(key string) string {
	for flag, plural := range plurals {
		if plural == key {
			return flag
		}
	}
	return key
}

func keys(set *pflag.FlagSet) []string {
	all := []string{"image", "command", "uris"}
	set.VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden { // Docker's, declared only to be refused.
			all = append(all, keyOf(flag.Name))
		}
	})
	return all
}

func repeats(flag *pflag.Flag) bool {
	kind := flag.Value.Type()
	return strings.HasSuffix(kind, "Array") || strings.HasSuffix(kind, "Slice")
}

// takesMap reports whether a key's NAME=VALUE pairs can be written as a map.
func takesMap(key string) bool { return key == "env" || key == "labels" || key == "ulimits" }

// wanted describes the values of the few flags that pflag itself can refuse.
func wanted(flag *pflag.Flag) string {
	if repeats(flag) {
		return "a list of ids or names"
	}
	return "a whole number"
}
