package engine

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"
	dockerspec "github.com/moby/docker-image-spec/specs-go/v1"
)

// Defaults are what an image says about running it.
type Defaults struct {
	User, WorkingDir              string
	Env, Entrypoint, Cmd, Volumes []string
	// Shell and OnBuild matter to builds.
	Shell, OnBuild []string
}

// maxConfigs bounds the images whose settings are remembered.
const maxConfigs = 128

// configs has the settings of images that were inspected, by id. They never
// change, and containerd's store takes over 10 ms to give them.
type configs struct {
	mu   sync.Mutex
	byID map[string]Defaults
}

// Defaults takes an image's id. It may not notice that the image has gone. The lists are read-only.
func (c *Client) Defaults(ctx context.Context, imageID string) (Defaults, error) {
	c.configs.mu.Lock()
	known, is := c.configs.byID[imageID]
	c.configs.mu.Unlock()
	if is {
		return known, nil
	}
	inspected, err := c.InspectImage(ctx, imageID)
	return defaultsOf(inspected.Config), err
}

func defaultsOf(config *dockerspec.DockerOCIImageConfig) Defaults {
	own := func(list []string) []string { return slices.Clip(slices.Clone(list)) }
	return Defaults{
		User: config.User, WorkingDir: config.WorkingDir, Env: own(config.Env), Entrypoint: own(config.Entrypoint), Cmd: own(config.Cmd),
		Volumes: own(slices.Sorted(maps.Keys(config.Volumes))), Shell: own(config.Shell), OnBuild: own(config.OnBuild),
	}
}

// InspectImage never returns a nil Config.
func (c *Client) InspectImage(ctx context.Context, name string) (image.InspectResponse, error) {
	inspected, err := Ask(ctx, c, func(api *client.Client) (image.InspectResponse, error) { return api.ImageInspect(ctx, name) })
	if inspected.Config == nil {
		inspected.Config = new(dockerspec.DockerOCIImageConfig)
	}
	if err == nil {
		c.configs.mu.Lock()
		defer c.configs.mu.Unlock()
		if c.configs.byID == nil || len(c.configs.byID) >= maxConfigs {
			c.configs.byID = map[string]Defaults{}
		}
		c.configs.byID[inspected.ID] = defaultsOf(inspected.Config)
	}
	return inspected, err
}
