package schedule

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/berth/berth/actors/internal/roletree"
)

// accounts are the roles that an admin has named, as a tree with their users for leaves.
type accounts struct {
	root *account
	// roles and users are by name.
	roles, users map[string]*account
	// floored are the roles with a floor, each before its parent.
	floored []*account
	// past is by an account's name, and outlasts the account.
	past map[string]*Use
	// ratedAt is the start of the period in which all were last rated.
	ratedAt time.Time
}

// An account sums what is at and below one point of the tree.
type account struct {
	name   string
	parent *account
	// members is where a role's own users are. Together they compete with its sub-roles as one more.
	members *account
	// past is what it last found under its name in the scheduler's.
	past *Use
	// tasks counts a user's requests and grants.
	tasks int

	weight float64
	// floor is what it can count on, by a guarantee or by what nodes reserve for it.
	limit, floor amounts
	// These are at or above it: the roles with a limit, the nearest with a floor
	// of GPUs, and the nearest with any limit or floor. The root stands in for none.
	limited         []*account
	gpuFloor, ruler *account
	// guarantee is what a role's tasks count against, among the floors.
	guarantee *roletree.Floor

	// held is granted. staying is the part that is not stopping, and lent the part that is preemptible.
	held, staying, lent amounts
	// reserved is what its reservations ask for, and owed the part of that which is within a guarantee.
	reserved, owed amounts
	// outgrown is set, for requests without GPUs and with, while a reservation is too large
	// for the role's guarantee. Those behind it in the role must not get ahead of it.
	outgrown [2]bool
	// Only a role with a limit lists its grants, by when they end, and its reservations, in turn.
	grants       []*grant
	reservations []*reservation
	// heldBack are the classes that have met its limit since that last eased.
	heldBack []*class

	// live counts a ruler's classes that are live. rulerBelow is set if any account below it is a ruler.
	live       int
	rulerBelow bool
	line
}

// openAccounts starts the tree afresh from the policy and the nodes.
func (s *Scheduler) openAccounts() {
	reserved := s.reservedByRole()
	names := map[string]bool{"*": true}
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(s.rules.Roles)), maps.Keys(reserved)) {
		for name := range roletree.Lineage(name) {
			names[name] = true
		}
	}
	s.root = &account{weight: 1, limit: unlimited}
	s.root.gpuFloor, s.root.ruler = s.root, s.root
	s.roles, s.users, s.floored = map[string]*account{}, map[string]*account{}, nil
	floors := map[string]amounts{}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		rules, parent := s.rules.Roles[name], cmp.Or(s.roles[roletree.Parent(name)], s.root)
		if parent.members == parent {
			parent.members = parent.child(parent.name + "/.") // No role has "." as a part.
		}
		role := parent.child(name)
		role.members, role.weight = role, cmp.Or(rules.Weight, 1)
		role.limit, role.floor = fromPolicy(rules.Limit, unlimited), fromPolicy(rules.Guarantee, amounts{}).Max(reserved[name])
		if role.limit != unlimited {
			role.ruler, role.limited = role, append(slices.Clip(role.limited), role)
		}
		if !role.floor.IsZero() {
			floors[name], s.floored = role.floor, append(s.floored, role)
		}
		if _, named := reserved[name]; named || !role.floor.IsZero() {
			role.ruler = role
		}
		if role.floor.GPUs > 0 {
			role.gpuFloor = role
		}
		for a := parent; a != nil && role.ruler == role; a = a.parent {
			a.rulerBelow = true
		}
		s.roles[name] = role
	}
	slices.Reverse(s.floored)
	guarantees := roletree.NewFloors(floors)
	s.root.guarantee = guarantees.Of("")
	for name, role := range s.roles {
		role.guarantee = guarantees.Of(name)
	}
}

func (a *account) child(name string) *account {
	return &account{name: name, parent: a, weight: 1, limit: unlimited, limited: a.limited, gpuFloor: a.gpuFloor, ruler: a.ruler}
}

// roleOf returns the role in which a request competes. One that a user has made up is only a label.
func (s *Scheduler) roleOf(request Request) *account {
	for name := range roletree.Lineage(request.role()) {
		if role := s.roles[name]; role != nil {
			return role
		}
	}
	return s.roles["*"]
}

// join returns the account of a request's user, which lasts until each join has had its leave.
func (s *Scheduler) join(request Request) *account {
	role := s.roleOf(request)
	name := role.name + "/./" + strconv.FormatUint(uint64(request.UID), 10)
	user := s.users[name]
	if user == nil {
		user = role.members.child(name)
		s.users[name] = user
	}
	user.tasks++
	return user
}

func (s *Scheduler) leave(user *account) {
	if user.tasks--; user.tasks == 0 {
		delete(s.users, user.name)
	}
}

// under reports whether a is other, or is below it.
func (a *account) under(other *account) bool {
	for a != nil && a != other {
		a = a.parent
	}
	return a != nil
}

// covers reports whether a role's floor has room for total, in what a task uses. A task
// with GPUs is judged by its GPUs alone, since most guarantees name nothing else.
func (a *account) covers(task, total amounts) bool {
	if task.GPUs > 0 {
		task = amounts{GPUs: task.GPUs}
	}
	return !task.IsZero() && total.Beyond(a.floor).Min(task).IsZero()
}
