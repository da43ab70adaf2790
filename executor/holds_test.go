package executor

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/executor/enginetest"
	"github.com/berth/berth/messages"
)

// rebuild is `docker build -t name` with BuildKit, which the client has only as a plugin.
func (r *rig) rebuild(name string) {
	r.t.Helper()
	const dockerfile = "FROM scratch\nCOPY Dockerfile /\n"
	var files bytes.Buffer
	w := tar.NewWriter(&files)
	must(r.t, w.WriteHeader(&tar.Header{Name: "Dockerfile", Mode: 0o644, Size: int64(len(dockerfile))}))
	_, err := io.WriteString(w, dockerfile)
	must(r.t, errors.Join(err, w.Close()))

	before := r.docker.MustDocker(r.t, "inspect", "-f", "{{.Id}}", name)
	api := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", r.docker.SocketPath())
	}}}
	response, err := api.Post("http://engine/build?version=2&t="+name, "application/x-tar", &files)
	must(r.t, err)
	defer response.Body.Close()
	said, _ := io.ReadAll(response.Body)
	if r.docker.MustDocker(r.t, "inspect", "-f", "{{.Id}}", name) == before {
		r.t.Fatalf("the build moved no tag: %s", said)
	}
}

// pulled gives the engine an image that has one name, and no relative.
func (r *rig) pulled(name string) (PullRequest, messages.Image) {
	r.t.Helper()
	reference, err := r.docker.Publish(name)
	must(r.t, err)
	request := PullRequest{Image: reference}
	image, err := r.Images.Pull(r.ctx, request, func(string) {})
	must(r.t, err)
	return request, image
}

func (r *rig) wantImage(when string, image messages.Image, want bool) {
	r.t.Helper()
	if _, err := r.docker.Docker("image", "inspect", image.ID); (err == nil) != want {
		r.t.Fatalf("%s, the engine has the image: %t, want %t", when, err == nil, want)
	}
}

func TestAHoldKeepsAnImage(t *testing.T) {
	needEngine(t)
	for store, options := range map[string]enginetest.Options{"containerd": {}, "classic": {Old: true}} {
		t.Run(store, func(t *testing.T) {
			r := newRig(t, ownEngine(t, options))
			request, rebuilt := r.pulled("rebuilt")
			removal, removed := r.pulled("removed")
			r.Images.Hold(rebuilt.ID)
			r.Images.Hold(removed.ID)
			listed, err := r.Images.List(r.ctx, nil)
			if must(t, err); len(listed) != 3 {
				t.Errorf("the holds' tags are listed: %v", listed)
			}

			r.rebuild(request.Image)
			must(t, r.Images.Untag(r.ctx, nil, removal.Image))
			r.docker.MustDocker(t, "image", "prune", "--all", "--force")
			r.wantImage("after a rebuild and a prune", rebuilt, true)
			r.wantImage("after rmi and a prune", removed, true)

			r.docker.MustDocker(t, "container", "prune", "--force")
			must(t, r.Images.HoldOnly(r.ctx, []string{rebuilt.ID}, time.Time{}))
			r.docker.MustDocker(t, "image", "prune", "--all", "--force")
			r.wantImage("with its hold mended", rebuilt, true)
			r.wantImage("while its hold is recent", removed, true)
			must(t, r.Images.HoldOnly(r.ctx, []string{rebuilt.ID}, time.Now()))
			r.wantImage("after rmi and its release", removed, false)

			successor := newRig(t, r.docker, func(config *Config) { config.Instance = r.config.Instance })
			must(t, successor.Images.HoldOnly(r.ctx, nil, time.Now()))
			if left := r.docker.MustDocker(t, "ps", "--all", "--quiet") + r.docker.MustDocker(t, "images", "--quiet", "berth.invalid/*/*"); left != "" {
				t.Errorf("the release left %s", left)
			}
			r.wantImage("after its release", rebuilt, true)

			r.docker.MustDocker(t, "image", "prune", "--all", "--force")
			r.wantImage("after its release and a prune", rebuilt, false)
			ready := func(request PullRequest, image messages.Image) error {
				return r.Images.Restore(r.ctx, request, image, func(string) {})
			}
			wantError(t, ready(request, messages.Image{ID: rebuilt.ID}), "was removed from the Docker engine: it came from no registry")
			wantError(t, ready(PullRequest{Image: request.Image, Policy: "never"}, rebuilt), "--pull is never")
			must(t, ready(request, rebuilt))
			r.wantImage("once it is needed again", rebuilt, true)
			r.docker.StopRegistry()
			wantError(t, ready(removal, removed), "was removed from the Docker engine: cannot pull "+strings.TrimSuffix(removal.Image, ":latest")+"@sha256:")
		})
	}
}

func TestAPinOutlastsItsOwnersTag(t *testing.T) {
	r := newRig(t, sharedEngine(t))
	owner := &messages.Identity{UID: 61101, GID: 61101}
	reference, err := r.docker.Publish("untagged")
	must(t, err)
	request := PullRequest{Image: reference, Owner: owner}
	_, err = r.Images.Pull(r.ctx, request, func(string) {})
	must(t, err)
	pin, err := r.Images.PinLocal(r.ctx, request)
	must(t, err)
	r.Images.Hold(pin.ID)
	defer func() { must(t, r.Images.HoldOnly(r.ctx, nil, time.Now())) }()
	must(t, r.Images.Untag(r.ctx, owner, reference))

	image, err := r.Images.PullPinned(r.ctx, request, messages.ImagePin{ID: pin.ID}, func(string) {})
	if must(t, err); image.ID != pin.ID || !strings.HasPrefix(pin.Digest, reference+"@sha256:") {
		t.Errorf("the pin %+v gives %s", pin, image.ID)
	}
}

func TestOnlyItsRegistryTellsWhetherAnImageWasBuiltHere(t *testing.T) {
	r := newRig(t, sharedEngine(t))
	pulled, _ := r.pulled("pushed")
	built := PullRequest{Image: pulled.Image + "-never"}
	r.docker.MustDocker(t, "tag", enginetest.Image, built.Image)
	for request, want := range map[PullRequest]bool{pulled: true, built: false} {
		pin, err := r.Images.PinLocal(r.ctx, request)
		must(t, err)
		if checked := r.Images.CheckPin(r.ctx, request, pin); checked.ID != pin.ID || (checked.Digest != "") != want {
			t.Errorf("%s is pinned as %+v", request.Image, checked)
		}
	}
	digest := "@sha256:" + strings.Repeat("0", 64)
	for pin, want := range map[messages.ImagePin]bool{{ID: digest[1:]}: true, {Digest: built.Image + digest}: true, {Digest: "127.0.0.1:1/down" + digest}: false} {
		if _, err := r.Images.PullPinned(r.ctx, built, pin, func(string) {}); err == nil || Lasting(err) != want {
			t.Errorf("%+v: got %v, want lasting = %t", pin, err, want)
		}
	}
}

func TestAnImageIsHeldWhileItIsCheckedForAUser(t *testing.T) {
	docker := sharedEngine(t)
	trap := newTrap(t, docker, "/export")
	r := newRig(t, docker, trap.inFront)
	held := func() bool {
		must(t, r.Images.HoldOnly(r.ctx, nil, time.Now()))
		return docker.MustDocker(t, "ps", "--all", "--quiet", "--filter", "name=berth-hold-"+r.config.Instance) != ""
	}
	pulled := make(chan error)
	go func() {
		_, err := r.Images.Pull(r.ctx, PullRequest{Image: enginetest.Image, Owner: &messages.Identity{UID: 61102}}, func(string) {})
		pulled <- err
	}()
	if <-trap.caught; !held() {
		t.Error("the image is not held during its check")
	}
	trap.hangUp()
	if <-pulled; held() {
		t.Error("the hold outlasts the check")
	}
}

func TestAShownImageIsPinnedOnlyForTheOneWhoWasShownIt(t *testing.T) {
	r := newRig(t, sharedEngine(t))
	owner, other := &messages.Identity{UID: 61103, GID: 61103}, &messages.Identity{UID: 61104, GID: 61104}
	must(t, r.Images.Retag(r.ctx, owner, enginetest.Image, "shown"))
	shown, err := r.Images.Describe(r.ctx, owner, "shown")
	must(t, err)
	request := PullRequest{Image: "shown", Policy: "never", Shown: shown.GetImage().GetId(), Owner: other}
	_, err = r.Images.Resolve(r.ctx, request, func(string) {})
	wantError(t, err, "does not have it")
	request.Owner = owner
	image, err := r.Images.Resolve(r.ctx, request, func(string) {})
	if must(t, errors.Join(err, r.Images.Untag(r.ctx, owner, "shown"))); image.ID != request.Shown || len(image.Env) == 0 {
		t.Errorf("its owner got %+v", image)
	}
}
