package actors

import (
	"math"
	"strings"
	"testing"

	"github.com/berth/berth/messages/berthv1"
)

func TestOnlyAWholeNumberOfGPUsIsAdmitted(t *testing.T) {
	for _, count := range []float64{0.5, 1.001, 1.0000001, -1, math.NaN(), math.Inf(1)} {
		err := checkSpec(&berthv1.TaskSpec{Image: "busybox", Gpus: &berthv1.GpuRequest{Count: count}})
		if err == nil || !strings.HasPrefix(err.Error(), "The 'gpus' resource must be an unsigned integer") {
			t.Errorf("%g gave %v", count, err)
		}
	}
}

func TestABadSpecIsRefusedByItsCause(t *testing.T) {
	for want, spec := range map[string]*berthv1.TaskSpec{
		"not an image's name":  {Image: "Busy Box"},
		"the name":             {Name: "a/b"},
		"the limit is":         {Command: []string{strings.Repeat("x", maxSpecBytes)}},
		"in one way":           {Gpus: &berthv1.GpuRequest{Count: 1, All: true}},
		"asks for none":        {Gpus: &berthv1.GpuRequest{Model: "A100"}},
		"cpus is out of range": {Cpus: math.NaN()},
		"at least 6m":          {MemoryBytes: 1000},
		"not an absolute path": {WorkingDir: "work"},
		"NUL":                  {Command: []string{"a\x00"}},
		"the variable":         {Env: map[string]string{"A=B": ""}},
		"two mounts":           {Mounts: []*berthv1.Mount{{Target: "/a"}, {Target: "/a/"}}},
		"a volume's name":      {Mounts: []*berthv1.Mount{{Source: "a/b", Target: "/a"}}},
		"not a restart policy": {Restart: &berthv1.RestartPolicy{Mode: "sometimes"}},
		"conflict":             {AutoRemove: true, Restart: &berthv1.RestartPolicy{Mode: berthv1.RestartAlways}},
	} {
		if spec.GetImage() == "" {
			spec.Image = "busybox"
		}
		if err := checkSpec(spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.200v, want %q", err, want)
		}
	}
	if err := checkSpec(nil); err == nil || !strings.Contains(err.Error(), "no image") {
		t.Errorf("no spec gave %v", err)
	}
}
