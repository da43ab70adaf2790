package client

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/distribution/reference"
	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/cli/cli/config/credentials"
	"github.com/docker/cli/cli/config/types"
)

// Docker Hub's names in an image's name, and in a Docker configuration file.
const dockerHub, dockerHubKey = "docker.io", "https://index.docker.io/v1/"

// registryAuth is loginFor as the daemon takes it.
func registryAuth(image string) (string, error) {
	login, err := loginFor(image)
	return encodeLogin(login), err
}

// loginFor finds the login that this user's `docker pull` would use. It is empty if there is none.
func loginFor(image string) (login types.AuthConfig, err error) {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return login, nil // It is an id, or the daemon will say what is wrong with it.
	}
	file, err := dockerConfig()
	if err != nil {
		return login, err
	}
	key := reference.Domain(named)
	if key == dockerHub {
		key = dockerHubKey
	}
	// As with `docker pull`, a broken helper must not keep public images out.
	login, _ = file.GetAuthConfig(key)
	return login, nil
}

// allRegistryAuth has each of the user's logins, by the registry's domain.
func allRegistryAuth() (map[string]string, error) {
	file, err := dockerConfig()
	if err != nil {
		return nil, err
	}
	logins, _ := file.GetAllCredentials()
	encoded := map[string]string{}
	for key, login := range logins {
		domain := credentials.ConvertToHostname(key)
		if key == dockerHubKey {
			domain = dockerHub
		}
		encoded[domain] = encodeLogin(login)
	}
	return encoded, nil
}

func dockerConfig() (*configfile.ConfigFile, error) {
	folder := cmp.Or(os.Getenv(config.EnvOverrideConfigDir), config.Dir())
	file, err := config.Load(folder)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return configfile.New(""), nil // HOME is another user's, as after `su`.
	case err != nil:
		// Not err itself, which can quote the file.
		return nil, fmt.Errorf("cannot read your Docker configuration %s: mend or remove it", filepath.Join(folder, config.ConfigFileName))
	}
	return file, nil
}

func encodeLogin(login types.AuthConfig) string {
	if login.Username+login.Password+login.IdentityToken+login.RegistryToken == "" {
		return ""
	}
	login.Auth = ""                   // It repeats the name and password.
	encoded, _ := json.Marshal(login) // Strings always encode.
	return base64.URLEncoding.EncodeToString(encoded)
}
