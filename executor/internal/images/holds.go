package images

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/client"
	"golang.org/x/sync/singleflight"
)

// A hold keeps an image in the engine. It is a container that is never started, since a
// prune spares what a container uses. On the containerd store it also has a tag, since a
// build there deletes the image whose only name it takes, in use or not. The classic
// store needs none, and would delete an image that has no other when the tag goes.

const (
	holdTagPrefix = privateDomain + "/held/"
	idPrefix      = "sha256:"

	// holdPatience is how long a task waits for its hold, which is then made without it.
	holdPatience = 5 * time.Second
	holdLimit    = 2 * time.Minute
)

// holds keep images in the engine, one for all the tasks that have an image.
// Nothing of them is stored: the engine says what there is, and the tasks what is wanted.
type holds struct {
	changing singleflight.Group

	mu sync.Mutex
	// wanted has when each image was last asked for.
	wanted map[string]time.Time
	// inUse counts the calls during which an image stays wanted, however long ago that was.
	inUse map[string]int
	// present is false for a hold that lacks a part. It is complete once listed is set.
	present map[string]bool
	listed  bool
	// untagged are the held images from which `berth rmi` has taken a tag.
	untagged map[string]bool
}

// Hold keeps an image through rebuilds and prunes, until HoldOnly releases it.
// For one that is held already it asks nothing of the engine.
func (s *Store) Hold(id string) {
	if id == "" {
		return // The task has no image.
	}
	s.holds.mu.Lock()
	s.holds.wanted[id] = time.Now()
	s.holds.mu.Unlock()
	select {
	case <-s.settleHold(id): // HoldOnly tries again after a failure, and reports it.
	case <-time.After(holdPatience):
	}
}

// MayBePruned reports whether an image has lost its hold. The engine tells that far sooner than whether it has the image.
func (s *Store) MayBePruned(ctx context.Context, id string) bool {
	wanted, _, _ := s.holds.state(id)
	_, name := s.holdOf(id)
	ctx, cancel := context.WithTimeout(ctx, holdPatience)
	defer cancel()
	return wanted && s.engine.Call(ctx, func(api *client.Client) error {
		_, err := api.ContainerInspect(ctx, name)
		return err
	}) != nil
}

// holdMeanwhile is Hold that HoldOnly does not release before done is called.
func (s *Store) holdMeanwhile(id string) (done func()) {
	count := func(change int) {
		s.holds.mu.Lock()
		defer s.holds.mu.Unlock()
		if s.holds.inUse[id] += change; s.holds.inUse[id] == 0 {
			delete(s.holds.inUse, id)
		}
	}
	count(1)
	s.Hold(id)
	return func() { count(-1) }
}

// HoldOnly holds these images, mending the holds that a prune has damaged. It releases
// all others, an earlier daemon's too, but for those that were asked for after since.
func (s *Store) HoldOnly(ctx context.Context, ids []string, since time.Time) (err error) {
	h := &s.holds
	h.mu.Lock()
	maps.DeleteFunc(h.wanted, func(id string, asked time.Time) bool { return !asked.After(since) && h.inUse[id] == 0 })
	for _, id := range ids {
		if _, recent := h.wanted[id]; !recent && id != "" {
			h.wanted[id] = since
		}
	}
	idle := h.listed && len(h.wanted)+len(h.present) == 0 || s.engine.Absent()
	h.mu.Unlock()
	if idle {
		return nil
	}

	present, err := s.listHolds(ctx)
	if err != nil {
		return err
	}
	h.mu.Lock()
	h.present, h.listed = present, true
	all := slices.AppendSeq(slices.Collect(maps.Keys(h.wanted)), maps.Keys(present))
	h.mu.Unlock()
	slices.Sort(all)
	for _, id := range slices.Compact(all) {
		select {
		case settled := <-s.settleHold(id):
			err = errors.Join(err, settled.Err)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}

// settleHold makes or removes an image's hold, whichever is wanted.
func (s *Store) settleHold(id string) <-chan singleflight.Result {
	h := &s.holds
	return h.changing.DoChan(id, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), holdLimit)
		defer cancel()
		if wanted, present, _ := h.state(id); present && !wanted {
			if err := s.releaseHold(ctx, id); err != nil {
				return nil, fmt.Errorf("release %s: %w", id, err)
			}
		}
		// It may have been asked for during its release.
		if wanted, _, whole := h.state(id); wanted && !whole {
			held, err := s.makeHold(ctx, id)
			h.mu.Lock()
			defer h.mu.Unlock()
			if h.present[id] = held; err != nil {
				return nil, fmt.Errorf("hold %s: %w", id, err)
			}
		}
		return nil, nil
	})
}

func (h *holds) state(id string) (wanted, present, whole bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, wanted = h.wanted[id]
	whole, present = h.present[id]
	return wanted, present, whole
}

func (s *Store) releaseHold(ctx context.Context, id string) error {
	h := &s.holds
	tag, name := s.holdOf(id)
	// The tag goes first: without the container, an image with no other would go with it.
	err := s.remove(ctx, tag, true)
	if err == nil {
		err = s.engine.Remove(ctx, name)
	}
	h.mu.Lock()
	untagged := h.untagged[id]
	if h.present[id] = false; err == nil {
		delete(h.present, id)
		delete(h.untagged, id)
	}
	h.mu.Unlock()
	if untagged && err == nil {
		s.removeIfUntagged(ctx, id)
	}
	return err
}

func (s *Store) holdOf(id string) (tag, name string) {
	digits := strings.TrimPrefix(id, idPrefix)
	return holdTagPrefix + s.engine.Instance + ":" + digits, "berth-hold-" + s.engine.Instance + "-" + digits
}

// makeHold makes whatever an image's hold lacks. held is false if the engine has no such image.
func (s *Store) makeHold(ctx context.Context, id string) (held bool, err error) {
	if !strings.HasPrefix(id, idPrefix) {
		return false, nil // In a fleet, an array may know its image only by its digest.
	}
	tag, name := s.holdOf(id)
	err = s.engine.Call(ctx, func(api *client.Client) error {
		config := &container.Config{Image: id, Entrypoint: []string{"/never-started"}}
		if s.engine.Info.ContainerdStore {
			if err := api.ImageTag(ctx, id, tag); err != nil {
				return err
			}
			config.Image = tag
		}
		if _, err := api.ContainerCreate(ctx, config, &container.HostConfig{NetworkMode: "none"}, nil, nil, name); !errdefs.IsConflict(err) {
			return err
		}
		return nil
	})
	return err == nil, ignoreMissing(err)
}

// listHolds has the id of each image that this instance holds, and whether the hold is whole.
func (s *Store) listHolds(ctx context.Context) (map[string]bool, error) {
	tagged, err := s.list(ctx, filters.Arg("reference", holdTagPrefix+s.engine.Instance))
	if err != nil {
		return nil, err
	}
	present := map[string]bool{}
	for _, each := range tagged {
		present[each.ID] = false
	}
	_, prefix := s.holdOf("")
	made, err := s.engine.Containers(ctx, container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("name", "^/"+prefix))})
	for _, each := range made {
		if _, name := s.holdOf(each.ImageID); slices.Contains(each.Names, "/"+name) {
			_, hasTag := present[each.ImageID]
			present[each.ImageID] = hasTag || !s.engine.Info.ContainerdStore
		}
	}
	return present, err
}

// spare sees that a held image outlasts the removal of its tags, and that its release then finishes that.
func (s *Store) spare(ctx context.Context, id string) error {
	s.holds.mu.Lock()
	if _, present := s.holds.present[id]; present {
		s.holds.untagged[id] = true
	}
	s.holds.mu.Unlock()
	tag, name := s.holdOf(id)
	return ignoreMissing(s.engine.Call(ctx, func(api *client.Client) error {
		if _, err := api.ContainerInspect(ctx, name); err != nil {
			return err
		}
		// Against force, only another tag keeps an image on the classic store.
		return api.ImageTag(ctx, id, tag)
	}))
}
