package executor

import (
	"context"
	"fmt"

	"github.com/berth/berth/executor/internal/userns"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// ShimName is the argv[0] under which the engine runs berth. Under that name, a program that imports this package becomes the shim before main.
const ShimName = userns.ShimName

// CheckRootInside fails if this node can't give the namespace that another has admitted a task for.
func (r *Runtime) CheckRootInside(ctx context.Context, owner messages.Identity, spec *berthv1.TaskSpec) error {
	if !owner.RootInside(spec) && len(spec.GetGroup()) == 0 || owner.Range == 0 {
		return nil
	}
	if why := r.Engine.Info.NoRootInside; why != "" {
		return fmt.Errorf(`the task is to be root inside, but %s, or give the task -u "$(id -u)"`, why)
	}
	return r.Ranges.Adopt(ctx, owner.UID, owner.Range)
}
