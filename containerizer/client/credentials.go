package client

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/distribution/reference"
	"github.com/docker/cli/cli/config"
	"github.com/docker/docker/api/types/registry"
)

// dockerHubKey is Docker Hub's name in a Docker configuration file.
const dockerHubKey = "https://index.docker.io/v1/"

// registryAuth finds the login that this user's `docker pull` would use. It is
// empty if there is none.
func registryAuth(image string) (string, error) {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return "", nil // It is an id, or the daemon will say what is wrong with it.
	}
	key := reference.Domain(named)
	if key == "docker.io" {
		key = dockerHubKey
	}
	file, err := config.Load(os.Getenv(config.EnvOverrideConfigDir))
	if errors.Is(err, fs.ErrPermission) {
		return "", nil // HOME is another user's, as after `su` or `sudo -u`.
	}
	if err != nil {
		// Not err itself, which can quote the file.
		return "", fmt.Errorf("cannot read your Docker configuration %s: mend or remove it", filepath.Join(config.Dir(), config.ConfigFileName))
	}
	login, err := file.GetAuthConfig(key)
	if err != nil || login.Username+login.Password+login.IdentityToken+login.RegistryToken == "" {
		// As with `docker pull`, a broken helper must not keep public images out.
		return "", nil
	}
	return registry.EncodeAuthConfig(registry.AuthConfig{
		Username: login.Username, Password: login.Password, ServerAddress: login.ServerAddress,
		IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken,
	})
}
