package docker

import (
	"cmp"
	"encoding/json"
	"net/http"
	"path"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"github.com/distribution/reference"

	"github.com/berth/berth/messages/berthv1"
)

// untagged begins berth's name for an image that was given none.
const untagged = "untagged:"

// An imageConfig is what an image says about running it.
type imageConfig struct {
	User, WorkingDir      string
	Env, Entrypoint, Cmd  []string
	Labels                map[string]string
	Volumes, ExposedPorts map[string]struct{}
	Healthcheck           *healthConfig
}

// image fails in the words at which docker-py pulls.
func (c *call) image(name string) (found *berthv1.GetImageResponse, config imageConfig, err error) {
	if _, err := reference.ParseAnyReference(name); err != nil {
		return nil, config, invalid("%.300q is not an image's name: %.100v", name, err)
	}
	if found, err = c.API.GetImage(c.ctx, &berthv1.GetImageRequest{Image: name}); isNotFound(err) {
		return nil, config, fail(http.StatusNotFound, "No such image: %s", name)
	} else if err != nil {
		return nil, config, err
	}
	return found, config, json.Unmarshal([]byte(found.GetConfig()), &config)
}

// A namedImage is an image with all the names that the caller has for it.
type namedImage struct {
	*berthv1.Image
	names []string
}

func (c *call) images() (images []*namedImage, err error) {
	list, err := c.API.ListImages(c.ctx, &berthv1.ListImagesRequest{})
	byID := map[string]*namedImage{}
	for _, tag := range list.GetImages() {
		if byID[tag.GetId()] == nil {
			byID[tag.GetId()] = &namedImage{Image: tag}
			images = append(images, byID[tag.GetId()])
		}
		byID[tag.GetId()].names = append(byID[tag.GetId()].names, tag.GetName())
	}
	return images, err
}

// repoTags leaves out berth's name for an image that has none.
func repoTags(names []string) []string {
	return append([]string{}, keep(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool { return !strings.HasPrefix(name, untagged) })...)
}

// matchesReference takes a pattern for a whole name, or for its repository.
func matchesReference(name, pattern string) bool {
	whole, _ := path.Match(pattern, name) // A bad pattern matches nothing.
	repository, _ := path.Match(pattern+":*", name)
	return whole || repository
}

func (c *call) listImages() error {
	wanted, _ := c.filters() // filter reports it.
	// Only the names that were asked for are shown, since a script may go on to remove them.
	shown := func(image *namedImage) []string {
		return keep(image.names, func(name string) bool {
			patterns := wanted["reference"]
			return len(patterns) == 0 || slices.ContainsFunc(patterns, func(pattern string) bool { return matchesReference(name, pattern) })
		})
	}
	passes, err := filter(c, (*namedImage).GetLabels, map[string]criterion[*namedImage]{
		"dangling":  func(image *namedImage, value string) bool { return isSo(value, len(repoTags(image.names)) == 0) },
		"reference": func(image *namedImage, _ string) bool { return len(shown(image)) > 0 },
	})
	if err != nil {
		return err
	}
	images, err := c.images()
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, each(keep(images, passes), func(image *namedImage) object {
		return object{
			"Id": image.GetId(), "RepoTags": repoTags(shown(image)), "RepoDigests": []string{}, "ParentId": "", "Labels": image.GetLabels(),
			"Created": image.GetCreatedAt().GetSeconds(), "Size": image.GetSizeBytes(), "SharedSize": -1, "Containers": -1,
		}
	}))
}

// onImage takes apart a path that has the verb after a name with slashes.
func (c *call) onImage() error {
	name, verb := path.Split(c.r.PathValue("name"))
	name = strings.TrimSuffix(name, "/")
	switch c.r.Method + " " + verb {
	case "GET json":
		return c.inspectImage(name)
	case "GET get":
		c.query.Set("names", name)
		return c.save()
	case "POST tag":
		if _, err := c.API.TagImage(c.ctx, &berthv1.TagImageRequest{Image: name, Tag: c.tagged("repo")}); err != nil {
			return err
		}
		return c.reply(http.StatusCreated, nil)
	case "POST push":
		return fail(http.StatusNotImplemented, "a push is not supported by berth's socket; run `berth push`, which has the same images and your `docker login`")
	}
	return c.unserved()
}

// tagged joins a parameter that names a repository to the one with its tag or digest.
func (c *call) tagged(parameter string) string {
	name, tag := c.query.Get(parameter), c.query.Get("tag")
	switch {
	case tag == "":
		return name
	case strings.Contains(tag, ":"):
		return name + "@" + tag
	}
	return name + ":" + tag
}

func (c *call) inspectImage(name string) error {
	found, _, err := c.image(name)
	if err != nil {
		return err
	}
	image := found.GetImage()
	return c.reply(http.StatusOK, object{
		"Id": image.GetId(), "RepoTags": repoTags(found.GetNames()), "RepoDigests": []string{}, "Created": image.GetCreatedAt().AsTime(),
		"Size": image.GetSizeBytes(), "Os": "linux", "Architecture": found.GetArchitecture(), "Config": json.RawMessage(found.GetConfig()),
		"RootFS": object{"Type": "layers", "Layers": found.GetLayers()},
	})
}

func (c *call) removeImage() error {
	name := c.r.PathValue("name")
	found, _, err := c.image(name)
	if err != nil {
		return err
	}
	id, tags := found.GetImage().GetId(), repoTags(found.GetNames())
	byID := strings.HasPrefix(id, "sha256:"+strings.TrimPrefix(name, "sha256:")) && !slices.Contains(tags, name+":latest")
	if byID && len(tags) > 1 && !c.flag("force") {
		return fail(http.StatusConflict, "image %s has several names (%.300s); remove it by one of them, or use --force", name, strings.Join(tags, ", "))
	}
	if _, err := c.API.RemoveImage(c.ctx, &berthv1.RemoveImageRequest{Image: name}); err != nil {
		return err
	}
	left, err := c.API.GetImage(c.ctx, &berthv1.GetImageRequest{Image: id})
	lost := keep(tags, func(name string) bool { return !slices.Contains(left.GetNames(), name) })
	removed := each(lost, func(name string) object { return object{"Untagged": name} })
	if isNotFound(err) {
		removed = append(removed, object{"Deleted": id})
	}
	return c.reply(http.StatusOK, removed)
}

func (c *call) pull() error {
	if c.flag("fromSrc") {
		return unsupported("docker import")
	}
	if name, err := reference.ParseNormalizedNamed(c.tagged("fromImage")); err == nil && reference.IsNameOnly(name) {
		return unsupported("docker pull --all-tags")
	}
	request := &berthv1.PullImageRequest{Image: c.tagged("fromImage"), Platform: c.query.Get("platform"), RegistryAuth: login(c.r.Header.Get("X-Registry-Auth"))}
	return c.conclude(receive(c.ctx, c.API.PullImage, request, func(step *berthv1.PullImageResponse) error {
		if id := step.GetImageId(); id != "" {
			return c.send(object{"status": "Status: " + request.GetImage() + " is " + id})
		}
		return c.send(object{"status": "Downloading", "id": cmp.Or(c.query.Get("tag"), "latest"), "progress": step.GetProgress(), "progressDetail": object{}})
	}))
}

func (c *call) save() error {
	return receive(c.ctx, c.API.SaveImage, &berthv1.SaveImageRequest{Images: c.query["names"]}, func(piece *berthv1.SaveImageResponse) error {
		c.begin("application/x-tar")
		_, err := c.w.Write(piece.GetData())
		return err
	})
}

func (c *call) load() error {
	_ = http.NewResponseController(c.w).EnableFullDuplex() // HTTP/2 is that anyway.
	return c.conclude(converse(c.ctx, c.API.LoadImage, &berthv1.LoadImageRequest{},
		pieces(c.r.Body, func(data []byte) *berthv1.LoadImageRequest { return &berthv1.LoadImageRequest{Data: data} }),
		func(loaded *berthv1.LoadImageResponse) error {
			if image := loaded.GetImage(); !strings.HasPrefix(image.GetName(), untagged) {
				return c.send(object{"stream": "Loaded image: " + image.GetName() + "\n"})
			}
			return c.send(object{"stream": "Loaded image ID: " + loaded.GetImage().GetId() + "\n"})
		}))
}

func (c *call) commit() error {
	if err := c.decode(&struct{}{}); err != nil {
		return err
	}
	task, err := c.find(c.query.Get("container"), false)
	if err != nil {
		return err
	}
	request := &berthv1.CommitTaskRequest{
		Task: task.GetId(), Image: cmp.Or(c.tagged("repo"), untagged+randomID()[:12]),
		Changes: c.query["changes"], Comment: c.query.Get("comment"), Author: c.query.Get("author"),
	}
	var made *berthv1.CommitTaskResponse
	err = c.patiently(func() (err error) {
		if made, err = c.API.CommitTask(c.ctx, request); connect.CodeOf(err) == connect.CodeFailedPrecondition && !task.Ended() && c.settle(task) == nil {
			made, err = c.API.CommitTask(c.ctx, request) // It may have exited just then.
		}
		return err
	})
	if err != nil {
		return err
	}
	return c.reply(http.StatusCreated, object{"Id": made.GetImageId()})
}
