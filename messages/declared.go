package messages

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
)

const (
	maxDeclaredBytes = 64 << 10
	// maxScalar keeps thousandths exact in a float64, and their sums in an int64.
	maxScalar = 1e12
)

// Declared is what --resources says that a node has. The zero value declares
// nothing.
type Declared struct {
	resources []declaredResource
}

// A declaredResource is one entry. Ranges and sets are checked, so that a Mesos
// agent's flag carries over, but berth hands out only scalars.
type declaredResource struct {
	name, role string
	kind       string
	milli      int64
}

// Mesos's names for the kinds of resource.
const (
	scalarKind = "SCALAR"
	rangesKind = "RANGES"
	setKind    = "SET"
)

// ParseDeclared reads Mesos's --resources: either a JSON array of Resource, or
// text such as "cpus:4;gpus(ml):2". An entry with no role takes defaultRole, or
// "*" if that is empty.
func ParseDeclared(text, defaultRole string) (Declared, error) {
	if len(text) > maxDeclaredBytes {
		return Declared{}, fmt.Errorf("resources can have at most %d bytes, not %d", maxDeclaredBytes, len(text))
	}
	defaultRole = cmp.Or(defaultRole, "*")
	if err := CheckRole(defaultRole); err != nil {
		return Declared{}, fmt.Errorf("default role: %w", err)
	}
	var resources []declaredResource
	var array []json.RawMessage
	err := json.Unmarshal([]byte(text), &array)
	if err == nil {
		resources, err = parseResourceArray(array, defaultRole)
	} else {
		resources, err = parseResourceText(text, defaultRole)
	}
	if err == nil {
		err = checkResources(resources)
	}
	if err != nil {
		return Declared{}, err
	}
	return Declared{resources}, nil
}

// Scalar returns a resource's sum over all roles, in thousandths. An explicit 0
// counts as declared.
func (d Declared) Scalar(name string) (milli int64, declared bool) {
	for _, resource := range d.resources {
		if resource.name == name && resource.kind == scalarKind {
			milli += resource.milli
			declared = true
		}
	}
	return milli, declared
}

// Reserved returns the thousandths of a resource that are set aside, by role.
func (d Declared) Reserved(name string) map[string]int64 {
	reserved := map[string]int64{}
	for _, resource := range d.resources {
		if resource.name == name && resource.role != "*" && resource.milli > 0 {
			reserved[resource.role] += resource.milli
		}
	}
	return reserved
}

func checkResources(resources []declaredResource) error {
	kinds := map[string]string{}
	totals := map[string]int64{}
	for _, resource := range resources {
		if resource.name == "" {
			return errors.New("Empty resource name")
		}
		if err := CheckRole(resource.role); err != nil {
			return fmt.Errorf("resource %q: %w", resource.name, err)
		}
		if resource.kind != scalarKind && slices.Contains([]string{"cpus", "mem", "disk", "gpus"}, resource.name) {
			return fmt.Errorf("Bad type for resource %q: it must be a number", resource.name)
		}
		if kind, seen := kinds[resource.name]; seen && kind != resource.kind {
			return fmt.Errorf("Resources with the same name (%q) but different types are not allowed", resource.name)
		}
		kinds[resource.name] = resource.kind
		if totals[resource.name] += resource.milli; totals[resource.name] > maxScalar*1000 {
			return fmt.Errorf("resource %q adds up to more than %g", resource.name, maxScalar)
		}
	}
	return nil
}

// thousandths rounds where Mesos's checks truncate, which lets 1.001 pass there
// as a whole number.
func thousandths(value float64) (int64, error) {
	if math.IsNaN(value) || value < 0 || value > maxScalar {
		return 0, fmt.Errorf("%g is not a number from 0 to %g", value, maxScalar)
	}
	milli := int64(math.Round(value * 1000))
	if milli == 0 && value != 0 {
		return 0, fmt.Errorf("%g rounds to 0 at three decimals", value)
	}
	return milli, nil
}

func checkResourceSet(items []string) error {
	if sorted := slices.Sorted(slices.Values(items)); len(slices.Compact(sorted)) != len(items) {
		return errors.New("duplicated elements")
	}
	return nil
}
