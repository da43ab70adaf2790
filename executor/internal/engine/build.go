package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/stdcopy"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/messages/berthv1"

	"github.com/berth/berth/messages"
)

// Assemble has the engine's own builder carry out a Dockerfile that runs
// nothing, and returns the image's id.
func (c *Client) Assemble(ctx context.Context, files io.Reader, dockerfile string, args map[string]string, noCache bool) (id string, err error) {
	options := build.ImageBuildOptions{
		Version: build.BuilderV1, Dockerfile: dockerfile, BuildArgs: map[string]*string{},
		NoCache: noCache, Remove: true, ForceRemove: true, NetworkMode: "none",
	}
	for name, value := range args {
		options.BuildArgs[name] = &value
	}
	err = c.call(ctx, func(api *client.Client) error {
		response, err := api.ImageBuild(ctx, files, options)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		for decoder := json.NewDecoder(response.Body); decoder.More(); {
			var message struct {
				Error string
				Aux   struct{ ID string }
			}
			if err := decoder.Decode(&message); err != nil {
				return err
			}
			if message.Error != "" {
				return errors.New(message.Error)
			}
			if message.Aux.ID != "" {
				id = message.Aux.ID
			}
		}
		if id == "" {
			return errors.New("the engine made no image")
		}
		return nil
	})
	return id, err
}

// RunStep runs a command on an image, and returns the id of the image that results.
func (c *Client) RunStep(ctx context.Context, owner *messages.Identity, imageID string, command []string, comment string, output io.Writer) (id string, err error) {
	defaults, err := c.Defaults(ctx, imageID)
	if err != nil {
		return "", err
	}
	step, host, err := stepContainer(owner, imageID, defaults.User, command)
	if err != nil {
		return "", err
	}
	err = c.withScratch(ctx, step, host, func(api *client.Client, scratch string) error {
		if err := checkAccounts(ctx, api, scratch); err != nil {
			return err
		}
		if err := runToEnd(ctx, api, scratch, output); err != nil {
			return err
		}
		// The engine fills in the rest from the container, and a nil entrypoint too.
		config := &container.Config{User: defaults.User, Entrypoint: append([]string{}, defaults.Entrypoint...), Cmd: defaults.Cmd, Shell: defaults.Shell}
		committed, err := api.ContainerCommit(ctx, scratch, container.CommitOptions{Config: config, Comment: comment})
		id = committed.ID
		return err
	})
	return id, err
}

func runToEnd(ctx context.Context, api *client.Client, id string, output io.Writer) error {
	attached, err := api.ContainerAttach(ctx, id, container.AttachOptions{Stream: true, Stdout: true, Stderr: true})
	if err != nil {
		return err
	}
	defer attached.Close()
	if err := api.ContainerStart(ctx, id, container.StartOptions{}); err != nil {
		return err
	}
	if _, err := stdcopy.StdCopy(output, output, attached.Reader); err != nil {
		return err
	}
	ended, failed := api.ContainerWait(ctx, id, container.WaitConditionNotRunning)
	select {
	case err := <-failed:
		return err
	case exit := <-ended:
		if exit.StatusCode != 0 {
			return fmt.Errorf("the command exited with code %d", exit.StatusCode)
		}
		return nil
	}
}

// Tag takes the engine's name for the tag, from Shelf.Tag.
func (c *Client) Tag(ctx context.Context, imageID, tag string) error {
	return c.call(ctx, func(api *client.Client) error { return api.ImageTag(ctx, imageID, tag) })
}

// Load passes the engine an archive as `docker save` writes it, tags and all.
func (c *Client) Load(ctx context.Context, archive io.Reader) error {
	return c.call(ctx, func(api *client.Client) error {
		response, err := api.ImageLoad(ctx, archive, client.ImageLoadWithQuiet(true))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return followPull(response.Body, func(string) {})
	})
}

// Images has an entry for each tag that the shelf's owner can use.
func (c *Client) Images(ctx context.Context, shelf Shelf) (images []*berthv1.Image, err error) {
	err = c.call(ctx, func(api *client.Client) error {
		list, err := api.ImageList(ctx, image.ListOptions{})
		for _, found := range list {
			for _, tag := range found.RepoTags {
				if name, own, visible := shelf.Name(tag); visible && isTag(tag) {
					images = append(images, &berthv1.Image{
						Name: name, Id: found.ID, SizeBytes: found.Size, CreatedAt: timestamppb.New(time.Unix(found.Created, 0)), Own: own,
					})
				}
			}
		}
		return err
	})
	return images, err
}

// Untag removes a tag, and the image with it if no other tag or container needs that.
func (c *Client) Untag(ctx context.Context, tag, imageID string) error {
	return c.call(ctx, func(api *client.Client) error {
		// Forced, or the container of a task that has ended would keep the tag.
		if _, err := api.ImageRemove(ctx, tag, image.RemoveOptions{Force: true, PruneChildren: true}); err != nil {
			return err
		}
		// A user's pull also leaves a name by digest.
		if left, err := api.ImageInspect(ctx, imageID); err == nil && !slices.ContainsFunc(left.RepoTags, isTag) {
			_, _ = api.ImageRemove(ctx, imageID, image.RemoveOptions{PruneChildren: true}) // It is refused while in use.
		}
		return nil
	})
}
