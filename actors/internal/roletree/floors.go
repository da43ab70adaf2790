package roletree

// Floors keeps an amount for each of some roles, to be used by that role and its
// sub-roles and by nobody else. It serves reservations and guarantees alike.
//
// A role commits its floor or what is below it, whichever is more. So it may take
// the unused part of each floor on its path, and what no role has committed.
//
// It has the roles with floors, their ancestors, and the root as "".
type Floors map[string]*Floor

// A Floor is one role's part of Floors.
type Floor struct {
	parent *Floor
	amount Amounts
	// below is the role's own use and its sub-roles' commitments. idle is the
	// same, as it would be with nothing in use.
	below, idle Amounts
}

// NewFloors returns floors of which nothing is in use.
func NewFloors(amounts map[string]Amounts) Floors {
	f := Floors{"": {}}
	for role, amount := range amounts {
		at := f.add(role)
		at.amount = amount
		at.parent.Use(amount.Beyond(at.below))
	}
	for _, at := range f {
		at.idle = at.below
	}
	return f
}

func (f Floors) add(role string) *Floor {
	if f[role] == nil {
		f[role] = &Floor{parent: f.add(Parent(role))}
	}
	return f[role]
}

// Of returns the floor that a role counts against: its own, or the nearest above it.
func (f Floors) Of(role string) *Floor {
	for f[role] == nil {
		role = Parent(role)
	}
	return f[role]
}

// Use counts a change, up or down, in what a role uses. It passes up whatever part the floors do not absorb.
func (f *Floor) Use(change Amounts) {
	for ; f != nil && !change.IsZero(); f = f.parent {
		committed := f.below.Max(f.amount)
		f.below = f.below.Plus(change)
		change = f.below.Max(f.amount).Minus(committed)
	}
}

// Room returns what a role may take of total, beyond what it uses.
func (f *Floor) Room(total Amounts) Amounts {
	if f.parent == nil {
		return total.Beyond(f.below)
	}
	return f.amount.Beyond(f.below).Plus(f.parent.Room(total))
}

// Ceiling returns what Room would with nothing in use.
func (f *Floor) Ceiling(total Amounts) Amounts {
	if f.parent == nil {
		return total.Beyond(f.idle)
	}
	return f.amount.Beyond(f.idle).Plus(f.parent.Ceiling(total))
}
