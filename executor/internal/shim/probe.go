package shim

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/executor/internal/driver"
	"github.com/berth/berth/executor/internal/rundir"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

// These are Docker's, as for a check with a command.
const (
	defaultProbePeriod  = 30 * time.Second
	defaultProbeRetries = 3
)

// probe runs a health check until ctx ends. For a URL the executor makes
// the connection, so that the image needs no program for it.
func (s *shim) probe(ctx context.Context, state driver.State) {
	check := s.Spec.GetHealthCheck()
	interval, retries := cmp.Or(check.GetInterval().AsDuration(), defaultProbePeriod), cmp.Or(check.GetRetries(), defaultProbeRetries)
	health, failures := cmp.Or(s.Status().Progress.Health, berthv1.HealthStarting), int32(0)
	for {
		s.Update(func(status *rundir.Status) { status.Progress.Health = health })
		if !clock.Sleep(ctx, interval) {
			return
		}
		if _, ours := state.Cgroups(state.PID); !ours {
			continue // It has ended, which says nothing of its health.
		}
		switch err := s.try(ctx, state.PID, check); {
		case err == nil:
			health, failures = berthv1.HealthHealthy, 0
		case ctx.Err() != nil:
		case health != berthv1.HealthStarting || time.Since(state.StartedAt) >= check.GetStartPeriod().AsDuration():
			if failures++; failures >= retries {
				health = berthv1.HealthUnhealthy
			}
		}
	}
}

func (s *shim) try(ctx context.Context, pid int, check *berthv1.HealthCheck) error {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(check.GetTimeout().AsDuration(), defaultProbePeriod))
	defer cancel()
	if checker, is := s.driver.(driver.Checker); is && check.GetUrl() == "" {
		return checker.Check(ctx, check.GetCommand())
	}
	target, err := url.Parse(check.GetUrl())
	if err != nil {
		return err
	}
	conn, err := s.dialInside(ctx, pid, target.Host)
	if err != nil {
		return err
	}
	defer conn.Close()
	if target.Scheme == "tcp" {
		return nil
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return err
	}
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		// No certificate is made out to a loopback address, and only the status is read.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10,
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("status %d", response.StatusCode)
	}
	return nil
}

// dialInside connects from a process's network, as the task's owner. The address must need no lookup.
func (s *shim) dialInside(ctx context.Context, pid int, address string) (conn net.Conn, err error) {
	network, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return nil, err
	}
	defer network.Close()
	dialled := make(chan struct{})
	go func() {
		defer close(dialled)
		runtime.LockOSThread() // It stays locked, so the thread ends with the goroutine.
		if err = unix.Setns(int(network.Fd()), unix.CLONE_NEWNET); err == nil && s.Owner != nil {
			err = unix.Setfsuid(int(s.Owner.UID)) // A firewall's rules by owner go by this.
		}
		if err == nil {
			conn, err = new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}()
	<-dialled
	return conn, err
}
