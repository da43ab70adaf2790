package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// A server is berth's daemon or Nomad's agent.
type server struct {
	pid    int
	signal func(os.Signal) error
	exited chan struct{}
}

// startServer returns once ready succeeds, which it asks at each interval.
func startServer(ctx context.Context, cmd *exec.Cmd, logPath string, interval time.Duration, ready func(*server) error) (*server, error) {
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	// Ctrl-C must not reach it, since the clean-up needs it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGTERM}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s := &server{pid: cmd.Process.Pid, signal: cmd.Process.Signal, exited: make(chan struct{})}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_ = cmd.Wait() // Its log says why.
		close(s.exited)
		cancel()
	}()
	if err := until(ctx, interval, func() error { return ready(s) }); err != nil {
		s.stop()
		said, _ := os.ReadFile(logPath)
		return nil, fmt.Errorf("%s did not come up: %w\n%s", cmd, err, said[max(0, len(said)-4096):])
	}
	return s, nil
}

// stop ends the server in good order, if it still runs.
func (s *server) stop() {
	_ = s.signal(syscall.SIGTERM) // It may have ended.
	<-s.exited
}
