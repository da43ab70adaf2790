package isolator

import (
	"context"
	"fmt"

	"github.com/berth/berth/messages"
)

// nest makes a nested attempt's cgroup. At any depth it lies directly in the
// top-level attempt's, so that one filter covers the family.
func (i *Isolator) nest(ctx context.Context, request Request) (name string, err error) {
	root := request.Root.String()
	if !i.tree.Exists(root) {
		return "", fmt.Errorf("the cgroup of the parent, %s, is gone", root)
	}
	name = root + "/" + request.Attempt.String()
	if err := i.tree.Create(ctx, name); err != nil {
		return "", fmt.Errorf("making the task's cgroup: %w", err)
	}
	return name, nil
}

// locate returns the name of an attempt's cgroup: its own, unless it is found nested.
func (i *Isolator) locate(attempt messages.AttemptID) (string, error) {
	name := attempt.String()
	if i.tree.Exists(name) {
		return name, nil
	}
	roots, err := i.tree.Nested("")
	for _, root := range roots {
		if i.tree.Exists(root + "/" + name) {
			return root + "/" + name, nil
		}
	}
	return name, err
}
