// Package ledger records which attempt holds which GPU. Every change is all or
// nothing, and only a GPU's owner can give it back.
package ledger

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
)

// A Ledger maps UUIDs to owners, so that a grant outlasts its GPU's renumbering
// or disappearance.
type Ledger struct {
	owners map[string]messages.AttemptID
}

// New returns a ledger in which every GPU is free.
func New() *Ledger { return &Ledger{owners: map[string]messages.AttemptID{}} }

// Owner returns the attempt that holds a GPU.
func (l *Ledger) Owner(uuid string) (messages.AttemptID, bool) {
	owner, held := l.owners[uuid]
	return owner, held
}

// Allocate gives owner count of the candidates that are free. place chooses among them.
func (l *Ledger) Allocate(owner messages.AttemptID, count int, candidates []gpu.GPU, place func([]gpu.GPU, int) []gpu.GPU) ([]gpu.GPU, error) {
	if count == 0 {
		return nil, nil
	}
	free := slices.DeleteFunc(slices.Clone(candidates), func(candidate gpu.GPU) bool {
		_, held := l.owners[candidate.UUID]
		return held
	})
	if len(free) < count {
		return nil, ShortageError{Requested: count, Available: len(free)}
	}
	chosen := place(free, count)
	return chosen, l.AllocateSet(owner, UUIDs(chosen))
}

// AllocateSet gives owner exactly the named GPUs.
func (l *Ledger) AllocateSet(owner messages.AttemptID, uuids []string) error {
	var taken []string
	for _, uuid := range uuids {
		if _, held := l.owners[uuid]; held {
			taken = append(taken, uuid)
		}
	}
	if len(taken) > 0 {
		return NotAvailableError(taken)
	}
	for _, uuid := range uuids {
		l.owners[uuid] = owner
	}
	return nil
}

// Deallocate frees the named GPUs, if owner holds them all.
func (l *Ledger) Deallocate(owner messages.AttemptID, uuids []string) error {
	var foreign []string
	for _, uuid := range uuids {
		if l.owners[uuid] != owner {
			foreign = append(foreign, uuid)
		}
	}
	if len(foreign) > 0 {
		return fmt.Errorf("%s are not allocated to %s", set(foreign), owner)
	}
	for _, uuid := range uuids {
		delete(l.owners, uuid)
	}
	return nil
}

// A ShortageError refuses a count. Its words are Mesos's.
type ShortageError struct{ Requested, Available int }

func (e ShortageError) Error() string {
	return fmt.Sprintf("Requested %d gpus but only %d available", e.Requested, e.Available)
}

// A NotAvailableError refuses a set, and names the GPUs that stand in its way.
type NotAvailableError []string

func (e NotAvailableError) Error() string { return set(e) + " are not available" }

// UUIDs lists the identities of gpus.
func UUIDs(gpus []gpu.GPU) []string {
	uuids := make([]string, len(gpus))
	for i := range gpus {
		uuids[i] = gpus[i].UUID
	}
	return uuids
}

func set(names []string) string { return "gpus { " + strings.Join(names, ", ") + " }" }
