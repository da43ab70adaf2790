package confine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/rootfs"
	"github.com/berth/berth/executor/internal/subids"
	"github.com/berth/berth/executor/internal/userns"
	"github.com/berth/berth/messages"
)

// namespace returns the one that a launch is meant for, or nil, and the archive that names its ids.
func (c *Confiner) namespace(launch *messages.Launch, scan *rootfs.Scan, defaults engine.Defaults) (*userns.Namespace, []byte, error) {
	owner, spec := *launch.Owner, launch.Spec
	if !owner.RootInside(spec) {
		return nil, nil, nil
	}
	if why := c.engine.Info.NoRootInside; why != "" {
		return nil, nil, fmt.Errorf("the task was to be root inside, but %s", why)
	}
	users, starting := scan.Users(owner), cmp.Or(spec.GetUser(), defaults.User)
	wanted := []string{cmp.Or(spec.GetWorkUser(), starting), starting}
	for _, group := range spec.GetGroupAdd() {
		wanted = append(wanted, "0:"+group)
	}
	ids := make([]subids.User, len(wanted))
	for i, user := range wanted {
		var err error
		if ids[i].UID, ids[i].GID, err = users.Lookup(user); err != nil {
			return nil, nil, err
		}
	}
	if strings.Contains(cmp.Or(spec.GetWorkUser(), spec.GetUser()), ":") && slices.Contains(owner.Groups, ids[0].GID) {
		owner.GID = ids[0].GID // They have chosen a group of their own for their files.
	}
	ns := subids.Namespace(owner, ids[0], ids[1:]...)
	ns.ReadOnly = spec.GetReadOnly()
	for _, gid := range ns.Groups {
		users.NameGroup(gid, "")
	}
	archive, err := users.Archive()
	return ns, archive, err
}

// ownerInLayers is the owner as a task's layers have them, which hold the container's own ids.
func (c *Confiner) ownerInLayers(ctx context.Context, task *messages.Launch) (subids.User, error) {
	defaults, scan, err := c.image(ctx, task.ImageID)
	if err != nil {
		return subids.User{}, err
	}
	ns, _, err := c.namespace(task, scan, defaults)
	if ns == nil {
		return subids.User{UID: task.Owner.UID, GID: task.Owner.GID}, err
	}
	return subids.Inside(ns, *task.Owner), err
}
