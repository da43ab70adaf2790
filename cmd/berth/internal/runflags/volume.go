package runflags

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth/berth/messages/berthv1"
)

// parseVolume reads TARGET, SOURCE:TARGET or SOURCE:TARGET:MODE.
func parseVolume(text string) (*berthv1.Mount, error) {
	parts := strings.Split(text, ":")
	if len(parts) > 3 || slices.Contains(parts, "") {
		return nil, errors.New("write SOURCE:TARGET, or SOURCE:TARGET:ro; neither path can hold a colon")
	}
	mount := &berthv1.Mount{Target: parts[0]}
	if len(parts) > 1 {
		source, err := resolveSource(parts[0])
		if err != nil {
			return nil, err
		}
		mount.Source, mount.Target = source, parts[1]
	}
	if !filepath.IsAbs(mount.GetTarget()) {
		return nil, fmt.Errorf("the target %q must be an absolute path in the container, as in ./data:/data", mount.GetTarget())
	}
	if len(parts) == 3 {
		if parts[2] != "ro" && parts[2] != "rw" {
			return nil, fmt.Errorf("berth cannot honour the mode %q: use ro or rw", parts[2])
		}
		mount.ReadOnly = parts[2] == "ro"
	}
	return mount, nil
}

// resolveSource makes a path absolute, since the daemon has another working
// folder, and leaves a volume's name alone.
func resolveSource(source string) (string, error) {
	switch {
	case strings.HasPrefix(source, "~"):
		return "", errors.New("your shell did not expand the ~: write $HOME")
	case strings.HasPrefix(source, "."), strings.Contains(source, "/"):
		return filepath.Abs(source)
	}
	return source, nil
}
