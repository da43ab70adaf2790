// Package roletree has the arithmetic of a tree of roles: amounts of each resource,
// and floors that keep some for a role and its sub-roles.
package roletree

import "math"

// A Resource is one of the scalars that are counted.
type Resource int

// The resources. Mem is in MiB.
const (
	GPUs Resource = iota
	CPUs
	Mem
)

// Resources lists every Resource.
var Resources = [...]Resource{GPUs, CPUs, Mem}

// String returns the name that --resources and the roles file use.
func (r Resource) String() string { return [...]string{"gpus", "cpus", "mem"}[r] }

const (
	// Unit is one whole of a resource. Amounts are thousandths, so sums are exact.
	Unit = 1000
	// Unlimited is the limit of a resource that has none. It leaves room for sums.
	Unlimited = math.MaxInt64 / 4
)

// Amounts holds thousandths of each Resource. It is no array, since Go keeps those out of registers.
type Amounts struct{ GPUs, CPUs, Mem int64 }

// Each returns the amounts that a function gives for the resources.
func Each(amount func(Resource) int64) Amounts {
	return Amounts{amount(GPUs), amount(CPUs), amount(Mem)}
}

// Of returns the amount of one resource.
func (a Amounts) Of(r Resource) int64 { return [...]int64{a.GPUs, a.CPUs, a.Mem}[r] }

// Plus returns the sum.
func (a Amounts) Plus(b Amounts) Amounts {
	return Amounts{a.GPUs + b.GPUs, a.CPUs + b.CPUs, a.Mem + b.Mem}
}

// Minus returns the difference, which may be negative.
func (a Amounts) Minus(b Amounts) Amounts {
	return Amounts{a.GPUs - b.GPUs, a.CPUs - b.CPUs, a.Mem - b.Mem}
}

// Times returns the product.
func (a Amounts) Times(n int64) Amounts { return Amounts{a.GPUs * n, a.CPUs * n, a.Mem * n} }

// Max returns the greater of each resource.
func (a Amounts) Max(b Amounts) Amounts {
	return Amounts{max(a.GPUs, b.GPUs), max(a.CPUs, b.CPUs), max(a.Mem, b.Mem)}
}

// Min returns the lesser of each resource.
func (a Amounts) Min(b Amounts) Amounts {
	return Amounts{min(a.GPUs, b.GPUs), min(a.CPUs, b.CPUs), min(a.Mem, b.Mem)}
}

// Beyond returns how far a exceeds b in each resource, or 0.
func (a Amounts) Beyond(b Amounts) Amounts {
	return Amounts{max(a.GPUs-b.GPUs, 0), max(a.CPUs-b.CPUs, 0), max(a.Mem-b.Mem, 0)}
}

// IsZero reports whether a holds nothing.
func (a Amounts) IsZero() bool { return a == Amounts{} }

// Exceeds returns the first resource of which a has more than room. Nothing
// always fits, even in a room that is overdrawn.
func (a Amounts) Exceeds(room Amounts) (Resource, bool) {
	switch {
	case a.GPUs > max(room.GPUs, 0):
		return GPUs, true
	case a.CPUs > max(room.CPUs, 0):
		return CPUs, true
	}
	return Mem, a.Mem > max(room.Mem, 0)
}

// Dominant returns the greatest part that a is of any resource in total.
func (a Amounts) Dominant(total Amounts) float64 {
	return max(part(a.GPUs, total.GPUs), part(a.CPUs, total.CPUs), part(a.Mem, total.Mem))
}

func part(amount, total int64) float64 {
	if amount <= 0 || total <= 0 {
		return 0
	}
	return float64(amount) / float64(total)
}
