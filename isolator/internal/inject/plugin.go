package inject

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
)

const (
	pluginTimeout = 10 * time.Second
	maxAnswer     = 64 << 10
)

// plugin asks nvidia-docker-plugin, version 1, for its `docker run` options. The
// capitalised errors are YARN's, so that its users can search for them.
type plugin struct {
	endpoint   *url.URL
	timeout    time.Duration
	remembered atomic.Pointer[answer]
}

// An answer is the plugin's options, parsed.
type answer struct {
	// driverVersion is the one at the time. The volume's name holds it.
	driverVersion string
	devices       []string
	mounts        []messages.DriverMount
}

func newPlugin(endpoint string) (*plugin, error) {
	address, err := url.Parse(endpoint)
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, fmt.Errorf("--nvidia-docker-plugin-endpoint %q is not an HTTP URL, such as http://localhost:3476/v1.0/docker/cli", endpoint)
	}
	return &plugin{endpoint: address, timeout: pluginTimeout}, nil
}

func (p *plugin) String() string { return "plugin (" + p.endpoint.Redacted() + ")" }

var gpuNodePattern = regexp.MustCompile(`/nvidia[0-9]+$`)

func (p *plugin) inject(ctx context.Context, request Request, edits *messages.ContainerEdits) error {
	options, err := p.options(ctx, request)
	if err != nil {
		return fmt.Errorf("nvidia-docker-plugin at %s: %w", p.endpoint.Redacted(), err)
	}
	// The granted GPUs are there already. Any device that is not a GPU's is a control device.
	for _, path := range options.devices {
		if _, guarded := findNode(request.Inventory.Guarded, path); !guarded && !gpuNodePattern.MatchString(path) {
			addDevice(edits, filepath.Join(request.Inventory.DriverRoot, path), path)
		}
	}
	edits.DriverMounts = slices.Clone(options.mounts)
	if slices.ContainsFunc(options.mounts, func(m messages.DriverMount) bool { return m.Target == driverHome }) {
		addSearchPaths(edits, request.Env)
		// The volume mirrors the host's driver.
		if driver, err := findDriver(request.Inventory.DriverRoot, request.Inventory.DriverVersion); err == nil {
			driver.register(edits)
		}
	}
	return nil
}

// options asks again until an answer is sound and has the granted GPUs.
func (p *plugin) options(ctx context.Context, request Request) (*answer, error) {
	version := request.Inventory.DriverVersion
	if known := p.remembered.Load(); known != nil && known.driverVersion == version && known.missing(request.GPUs) == "" {
		return known, nil
	}
	text, err := p.ask(ctx)
	if err != nil {
		return nil, err
	}
	fresh, err := parseAnswer(text)
	if err != nil {
		return nil, err
	}
	if missing := fresh.missing(request.GPUs); missing != "" {
		return nil, fmt.Errorf("Cannot get all assigned Gpu devices from docker plugin output: it lacks %s", missing)
	}
	fresh.driverVersion = version
	p.remembered.Store(fresh)
	return fresh, nil
}

// pluginClient takes no proxy and follows no redirect: what it fetches decides
// what is mounted into tasks.
var pluginClient = http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

func (p *plugin) ask(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, p.timeout, fmt.Errorf("no answer in %v", p.timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.endpoint.String(), nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("X-Requested-With", "Curl")
	response, err := pluginClient.Do(request)
	if err != nil {
		return "", fmt.Errorf("%w: see that the plugin is running", cmp.Or(context.Cause(ctx), err))
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	switch {
	case err != nil:
		return "", fmt.Errorf("reading its answer: %w", err)
	case response.StatusCode != http.StatusOK:
		return "", fmt.Errorf("it answered with status %d: %.200q", response.StatusCode, body)
	case len(body) > maxAnswer:
		return "", fmt.Errorf("its answer is longer than %d bytes", maxAnswer)
	}
	return string(body), nil
}

func parseAnswer(text string) (*answer, error) {
	options := strings.Fields(text)
	if len(options) == 0 {
		return nil, errors.New("Unsupported option: the answer is empty")
	}
	var parsed answer
	volumeDriver := "local"
	for _, option := range options {
		name, value, hasValue := strings.Cut(option, "=")
		switch {
		case name != "--device" && name != "--volume" && name != "--volume-driver":
			return nil, fmt.Errorf("Unsupported option:%s", printable(option))
		case !hasValue:
			return nil, fmt.Errorf("Failed to locate '=' from input=%s", option)
		case name == "--volume-driver":
			volumeDriver = cmp.Or(value, volumeDriver)
		case name == "--device":
			if !filepath.IsAbs(value) {
				return nil, fmt.Errorf("Unsupported option:%s", printable(option))
			}
			parsed.devices = append(parsed.devices, filepath.Clean(value))
		default:
			mount, err := parseVolume(option, value)
			if err != nil {
				return nil, err
			}
			if !slices.Contains(parsed.mounts, mount) {
				parsed.mounts = append(parsed.mounts, mount)
			}
		}
	}
	for i, mount := range parsed.mounts {
		if !filepath.IsAbs(mount.Source) {
			parsed.mounts[i].VolumeDriver = volumeDriver
		}
	}
	return &parsed, nil
}

func parseVolume(option, value string) (messages.DriverMount, error) {
	paths, readOnly := strings.CutSuffix(value, ":ro")
	if !readOnly {
		return messages.DriverMount{}, fmt.Errorf("Should not have mount other than ro, command=%s", printable(option))
	}
	source, target, _ := strings.Cut(paths, ":")
	if !filepath.IsAbs(target) || strings.Contains(target, ":") || !filepath.IsAbs(source) && messages.CheckName(source) != nil {
		return messages.DriverMount{}, fmt.Errorf("Unsupported option:%s", printable(option))
	}
	return messages.DriverMount{Source: source, Target: filepath.Clean(target)}, nil
}

// missing names a granted GPU that the answer lacks. A node's number is the
// GPU's minor, which YARN mistakes for its index.
func (a *answer) missing(granted []gpu.GPU) string {
	for _, g := range granted {
		name := fmt.Sprintf("nvidia%d", g.Minor)
		if !slices.ContainsFunc(a.devices, func(path string) bool { return filepath.Base(path) == name }) {
			return "/dev/" + name
		}
	}
	return ""
}

// printable shortens and escapes the plugin's text for an error.
func printable(text string) string {
	quoted := fmt.Sprintf("%.200q", text)
	return quoted[1 : len(quoted)-1]
}
