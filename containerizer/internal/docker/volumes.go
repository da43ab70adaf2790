package docker

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/berth/berth/messages/berthv1"
)

func describeVolume(volume *berthv1.Volume) object {
	return object{
		"Name": volume.GetName(), "Labels": volume.GetLabels(), "Mountpoint": volume.GetPath(), "CreatedAt": volume.GetCreatedAt().AsTime(),
		"Driver": "local", "Scope": "local", "Options": nil,
	}
}

// usedVolumes are those in a container, running or not.
func (c *call) usedVolumes() (map[string]bool, error) {
	tasks, err := c.containers(true)
	used := map[string]bool{}
	for _, task := range tasks {
		for _, name := range volumesOf(task) {
			used[name] = true
		}
	}
	return used, err
}

func (c *call) filteredVolumes() ([]*berthv1.Volume, error) {
	var used map[string]bool
	wanted, err := c.filters()
	if wanted["dangling"] != nil {
		used, err = c.usedVolumes()
	}
	passes, filterErr := filter(c, (*berthv1.Volume).GetLabels, map[string]criterion[*berthv1.Volume]{
		"name":     matching(func(v *berthv1.Volume) []string { return []string{v.GetName()} }),
		"driver":   func(_ *berthv1.Volume, value string) bool { return value == "local" },
		"dangling": func(v *berthv1.Volume, value string) bool { return isSo(value, !used[v.GetName()]) },
		"all":      func(*berthv1.Volume, string) bool { return true }, // It is a prune's.
	})
	if err = cmp.Or(err, filterErr); err != nil {
		return nil, err
	}
	list, err := c.API.ListVolumes(c.ctx, &berthv1.ListVolumesRequest{})
	return keep(list.GetVolumes(), passes), err
}

func (c *call) listVolumes() error {
	volumes, err := c.filteredVolumes()
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, object{"Volumes": each(volumes, describeVolume), "Warnings": nil})
}

func (c *call) replyWithVolume(status int, name string) error {
	list, err := c.API.ListVolumes(c.ctx, &berthv1.ListVolumesRequest{})
	if at := slices.IndexFunc(list.GetVolumes(), func(v *berthv1.Volume) bool { return v.GetName() == name }); at >= 0 {
		return c.reply(status, describeVolume(list.GetVolumes()[at]))
	}
	return cmp.Or(err, fail(http.StatusNotFound, "get %.140s: no such volume", name))
}

func (c *call) inspectVolume() error { return c.replyWithVolume(http.StatusOK, c.r.PathValue("name")) }

func (c *call) createVolume() error {
	var request struct {
		Name   string
		Labels map[string]string
	}
	if err := c.decode(&request); err != nil {
		return err
	}
	name := cmp.Or(request.Name, randomID())
	if _, err := c.API.CreateVolume(c.ctx, &berthv1.CreateVolumeRequest{Name: name, Labels: request.Labels}); err != nil {
		return err
	}
	return c.replyWithVolume(http.StatusCreated, name)
}

func (c *call) removeVolume() error {
	_, err := c.API.RemoveVolume(c.ctx, &berthv1.RemoveVolumeRequest{Name: c.r.PathValue("name")})
	if isNotFound(err) && c.flag("force") {
		err = nil
	}
	return c.done(nil, err)
}

func (c *call) removeUnusedVolumes(names []string) (removed []string, err error) {
	used, err := c.usedVolumes()
	if err != nil {
		return nil, err
	}
	unused := keep(names, func(name string) bool { return !used[name] })
	return prune(unused, func(name string) (any, error) {
		return c.API.RemoveVolume(c.ctx, &berthv1.RemoveVolumeRequest{Name: name})
	})
}

func (c *call) pruneVolumes() error {
	volumes, err := c.filteredVolumes()
	if err != nil {
		return err
	}
	names := each(volumes, (*berthv1.Volume).GetName)
	if wanted, _ := c.filters(); !slices.ContainsFunc(wanted["all"], func(value string) bool { return isSo(value, true) }) {
		names = keep(names, isAnonymous)
	}
	if names, err = c.removeUnusedVolumes(names); err != nil {
		return err
	}
	return c.reply(http.StatusOK, object{"VolumesDeleted": names, "SpaceReclaimed": 0})
}
