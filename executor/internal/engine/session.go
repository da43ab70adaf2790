package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"syscall"
)

// A Session is the daemon's Client. It knows the engine's settings, and whether it has restarted since.
type Session struct {
	*Client
	// Info is as it was when the session was opened.
	Info Info

	changed func()
	link    atomic.Pointer[link]
	// trying makes the tries of ports take turns.
	trying sync.Mutex
}

// A link tells whether an engine has stopped. It is an idle connection, which costs
// nothing to look at and, unlike a stream of events, does not delay the engine's stop.
type link struct {
	conn  net.Conn
	root  string
	ended atomic.Bool
}

// Open checks that berth can work with the engine. changed, if set, is called
// when that has come back with other settings, for which another Session is needed.
func Open(ctx context.Context, host, instance string, changed func()) (*Session, error) {
	c, err := New(host, instance)
	if err != nil {
		return nil, err
	}
	first, info, err := c.newLink(ctx)
	if err != nil {
		return nil, err
	}
	s := &Session{Client: c, Info: info, changed: changed}
	s.link.Store(first)
	return s, nil
}

// OpenIfPresent is Open that does without an engine whose socket does not exist. One that comes later counts as changed.
func OpenIfPresent(ctx context.Context, host, instance string, changed func()) (*Session, error) {
	c, err := New(host, instance)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(c.socket); !errors.Is(err, os.ErrNotExist) {
		return Open(ctx, host, instance, changed)
	}
	info := Info{Host: c.Host(), SocketPath: c.socket, CgroupDriver: "cgroupfs", NoRootInside: "the node has no Docker engine; install one"}
	if _, err := os.Stat("/run/systemd/system"); err == nil {
		info.CgroupDriver = "systemd"
	}
	s, none := &Session{Client: c, Info: info, changed: changed}, new(link)
	none.ended.Store(true)
	s.link.Store(none)
	return s, nil
}

// Absent reports whether the node had no engine when the session was opened.
func (s *Session) Absent() bool { return s.Info.APIVersion == "" }

// Close is safe to repeat.
func (s *Session) Close() { s.link.Load().close() }

// Check reads the engine's settings again if it has restarted since they
// were last read. It fails unless they are still those of Info.
func (s *Session) Check(ctx context.Context) error {
	last := s.link.Load()
	if !last.ended.Load() {
		return nil
	}
	next, info, err := s.newLink(ctx)
	if err == nil && !reflect.DeepEqual(info, s.Info) {
		// Parts of a description are guesses if the engine or ctx ends in it, and a change restarts the daemon.
		next.close()
		next, info, err = s.newLink(ctx)
	}
	if err != nil {
		return err
	}
	if !reflect.DeepEqual(info, s.Info) {
		if next.close(); s.changed != nil {
			s.changed()
		}
		return errors.New("waiting for the daemon to take up the Docker engine's new settings")
	}
	if !s.link.CompareAndSwap(last, next) {
		next.close()
	}
	return nil
}

// Root is the path to the root folder as the engine sees it, with its own mounts.
// It never waits, and fails if nothing listens at the socket.
func (s *Session) Root(ctx context.Context) (string, error) {
	if l := s.link.Load(); !l.ended.Load() {
		return l.root, nil
	}
	return s.root(ctx)
}

func (c *Client) root(ctx context.Context) (string, error) {
	pid, err := c.pid(ctx)
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, os.ErrNotExist) {
		return "", fmt.Errorf("%w at %s", errUnreachable, c.Host())
	}
	root := fmt.Sprintf("/proc/%d/root", pid)
	if _, err := os.Stat(root); err != nil {
		root = "/" // It is very busy, or in another pid namespace.
	}
	return root, nil
}

// newLink is Describe, with a link for as long as that holds.
func (c *Client) newLink(ctx context.Context) (*link, Info, error) {
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, Info{}, cmp.Or(c.Ping(ctx), c.Classify(ctx, err))
	}
	l := &link{conn: conn}
	go func() {
		// A server counts a connection as idle only after a request. Any error ends the link.
		_, _ = io.WriteString(conn, "HEAD /_ping HTTP/1.1\r\nHost: docker\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
		l.close()
	}()
	info, err := c.Describe(ctx)
	if err == nil {
		l.root, err = c.root(ctx)
	}
	if err != nil {
		l.close()
	}
	return l, info, err
}

func (l *link) close() {
	if !l.ended.Swap(true) {
		_ = l.conn.Close()
	}
}
