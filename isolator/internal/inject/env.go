package inject

import (
	"slices"
	"strings"

	"github.com/berth/berth/messages"
)

const (
	visibleDevices = "NVIDIA_VISIBLE_DEVICES"
	// driverHome is where CUDA's images expect a mounted driver.
	driverHome = "/usr/local/nvidia"
	// defaultPath is Docker's, for an image that sets none.
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// lookup returns the value that wins, which is the last.
func lookup(env []string, name string) (value string, set bool) {
	for _, pair := range slices.Backward(env) {
		if value, set = strings.CutPrefix(pair, name+"="); set {
			return value, true
		}
	}
	return "", false
}

func setEnv(equipment *messages.Equipment, name, value string) {
	equipment.Env = slices.DeleteFunc(equipment.Env, func(pair string) bool { return strings.HasPrefix(pair, name+"=") })
	equipment.Env = append(equipment.Env, name+"="+value)
}

// addSearchPaths lets the shell and the loader find the driver. It goes last,
// so that an image which puts CUDA's compatibility libraries first keeps them.
func addSearchPaths(equipment *messages.Equipment, env []string) {
	programs, set := lookup(env, "PATH")
	if !set {
		programs = defaultPath
	}
	libraries, _ := lookup(env, "LD_LIBRARY_PATH")
	setEnv(equipment, "PATH", withFolder(programs, driverHome+"/bin"))
	setEnv(equipment, "LD_LIBRARY_PATH", withFolder(libraries, driverHome+"/lib64"))
}

func withFolder(list, folder string) string {
	switch {
	case list == "":
		// An empty entry would mean the working directory.
		return folder
	case slices.Contains(strings.Split(list, ":"), folder):
		return list
	}
	return list + ":" + folder
}
