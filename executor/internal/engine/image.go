package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/docker/cli/cli/config"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/docker/docker/client"
	"github.com/docker/go-units"

	"github.com/berth/berth/messages"
)

// dockerHubKey is Docker Hub's name in a Docker configuration file.
const dockerHubKey = "https://index.docker.io/v1/"

// Image looks for an image that the engine already has.
func (c *Client) Image(ctx context.Context, name string) (found messages.Image, ok bool, err error) {
	// The name goes into a URL's path, where ".." or "?" would ask for something else.
	if _, err := reference.ParseAnyReference(name); err != nil {
		return messages.Image{}, false, err
	}
	err = c.call(ctx, func(api *client.Client) error {
		inspected, err := api.ImageInspect(ctx, name)
		if found.ID = inspected.ID; inspected.Config != nil {
			found.Env = inspected.Config.Env
		}
		return err
	})
	if errdefs.IsNotFound(err) {
		return messages.Image{}, false, nil
	}
	return found, err == nil, err
}

// Pull fetches an image. It calls advanced with a summary whenever it has got further.
func (c *Client) Pull(ctx context.Context, name string, advanced func(summary string)) error {
	auth, err := credentials(name)
	if err != nil {
		return err
	}
	return c.call(ctx, func(api *client.Client) error {
		body, err := api.ImagePull(ctx, name, image.PullOptions{RegistryAuth: auth})
		if err != nil {
			return err
		}
		defer body.Close()
		return followPull(body, advanced)
	})
}

// credentials finds the login that `docker pull` would use, run by the daemon's user.
func credentials(name string) (string, error) {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return "", err
	}
	key := reference.Domain(named)
	if key == "docker.io" {
		key = dockerHubKey
	}
	file, err := config.Load(os.Getenv(config.EnvOverrideConfigDir))
	if err != nil {
		return "", fmt.Errorf("read the Docker configuration: %w", err)
	}
	login, err := file.GetAuthConfig(key)
	if err != nil {
		// As with `docker pull`, a broken helper must not keep public images out.
		return "", nil
	}
	return registry.EncodeAuthConfig(registry.AuthConfig{
		Username: login.Username, Password: login.Password, ServerAddress: login.ServerAddress,
		IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken,
	})
}

type pullMessage struct {
	ID, Status, Error string
	ProgressDetail    struct{ Current, Total int64 }
}

type layer struct {
	last          pullMessage
	fetched, size int64
	done          bool
}

// followPull reads to the end, since a failure arrives as one of the messages.
func followPull(body io.Reader, advanced func(summary string)) error {
	layers := map[string]*layer{}
	for decoder := json.NewDecoder(body); ; {
		var message pullMessage
		if err := decoder.Decode(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if message.Error != "" {
			return errors.New(message.Error)
		}
		if layers[message.ID] == nil && (message.Status == "Pulling fs layer" || message.Status == "Already exists") {
			layers[message.ID] = new(layer)
		}
		// Some engines repeat themselves while a download stands still.
		if l := layers[message.ID]; l != nil && l.last != message {
			l.update(message)
			advanced(summarize(layers))
		}
	}
}

func (l *layer) update(message pullMessage) {
	l.last = message
	switch message.Status {
	case "Downloading":
		l.fetched, l.size = message.ProgressDetail.Current, max(message.ProgressDetail.Total, message.ProgressDetail.Current)
	case "Download complete":
		l.fetched = l.size
	case "Pull complete", "Already exists":
		l.fetched, l.done = l.size, true
	}
}

func summarize(layers map[string]*layer) string {
	var done int
	var fetched, size int64
	for _, l := range layers {
		fetched, size = fetched+l.fetched, size+l.size
		if l.done {
			done++
		}
	}
	summary := fmt.Sprintf("%d of %d layers", done, len(layers))
	if size > 0 {
		summary += fmt.Sprintf(", %s of %s", units.HumanSizeWithPrecision(float64(fetched), 3), units.HumanSizeWithPrecision(float64(size), 3))
	}
	return summary
}
