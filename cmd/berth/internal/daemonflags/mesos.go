package daemonflags

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/berth/berth/containerizer"
	"github.com/berth/berth/messages/typed"
)

// spellings maps a Mesos agent's flags to the ones that they are another way to set.
var spellings = map[string]string{
	"docker-socket": "docker-host", "docker-remove-delay": "keep-for", "no-docker-kill-orphans": "docker-kill-orphans",
}

// addMesos declares the agent's Docker flags. Each spelling has a value of its
// own, whose String is what the other flag takes.
func addMesos(s *pflag.FlagSet, c *containerizer.Config) {
	s.Var((*duration)(&c.StopTimeout), "docker-stop-timeout", "the --stop-timeout of tasks that give none, as a `TIME`; 0 leaves it 10s")
	s.BoolVar(&c.KillOrphans, "docker-kill-orphans", c.KillOrphans, "at the start, destroy running containers of this work folder that no task owns")
	s.StringVar(&c.SandboxDirectory, "sandbox-directory", c.SandboxDirectory, "mount each task's sandbox at `PATH` (default /berth/sandbox)")

	s.Var(new(socket), "docker-socket", "--docker-host, as the `PATH` of the engine's socket")
	s.Var(new(duration), "docker-remove-delay", "another name for --keep-for `TIME`")
	s.VarPF(new(negation), "no-docker-kill-orphans", "", "--docker-kill-orphans=false").NoOptDefVal = "true"
}

// reconcile passes each spelling's value on, if it was set in the stronger place.
func (f *Flags) reconcile(places map[string]place) error {
	for spelling, name := range spellings {
		other, flag := f.settings.Lookup(spelling).Value, f.settings.Lookup(name).Value
		switch at := places[spelling]; {
		case at > places[name]:
			if err := flag.Set(other.String()); err != nil {
				return err
			}
		case at != unset && at == places[name] && other.String() != flag.String():
			return fmt.Errorf("%s and %s are one setting, and %s gives both %s and %s: drop one", spelling, name, at, other, flag)
		}
	}
	return nil
}

// A socket is a path, which reads as a URL.
type socket string

func (s *socket) Type() string   { return "string" }
func (s *socket) String() string { return string(*s) }

func (s *socket) Set(text string) error {
	if text == "" || strings.Contains(text, "://") {
		return errors.New("give a path, such as /var/run/docker.sock; --docker-host takes a URL")
	}
	path, err := filepath.Abs(text)
	*s = socket("unix://" + path)
	return err
}

// A negation is a switch that reads as its opposite.
type negation struct{ opposite string }

func (n *negation) Type() string   { return "bool" }
func (n *negation) String() string { return n.opposite }

func (n *negation) Set(text string) error {
	on, err := strconv.ParseBool(text)
	n.opposite = strconv.FormatBool(!on)
	return err
}

var mesosTime = regexp.MustCompile(`^([\d.]+)(secs|mins|hrs|days|weeks)$`)

// parseDuration reads berth's lengths of time and Mesos's, such as 6hrs.
func parseDuration(text string) (time.Duration, error) {
	parts := mesosTime.FindStringSubmatch(text)
	if parts == nil {
		return typed.Duration(text)
	}
	if parts[2] != "weeks" {
		return typed.Duration(parts[1] + parts[2][:1])
	}
	weeks, err := typed.Number(parts[1])
	if err != nil {
		return 0, err
	}
	return typed.Duration(strconv.FormatFloat(7*weeks, 'f', -1, 64) + "d")
}
