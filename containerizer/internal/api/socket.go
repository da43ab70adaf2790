package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/actors"
)

const maxSocketPath = len(unix.RawSockaddrUnix{}.Path) - 1

// CheckSocket fails if path can't be this daemon's socket.
func CheckSocket(path string) error {
	if len(path) > maxSocketPath {
		return fmt.Errorf("the socket's path has %d bytes, and Linux allows %d; choose a shorter --socket", len(path), maxSocketPath)
	}
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return fmt.Errorf("%w; choose another --socket", err)
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists and is not a socket; choose another --socket", path)
	}
	conn, err := net.Dial("unix", path)
	if errors.Is(err, unix.ECONNREFUSED) {
		return nil // A daemon that was killed left it.
	}
	if err == nil {
		_ = conn.Close()
	}
	return fmt.Errorf("another program is listening on %s; stop it, or choose another --socket", path)
}

// listen gives the socket the group of the engine's. Its members can already do
// all that berth would do for them, and nobody else may.
func listen(path, engineSocket string) (net.Listener, error) {
	if err := CheckSocket(path); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("%w; choose another --socket", err)
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	// A socket's file takes its first mode from the descriptor, so it is never open to all.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		if failed := raw.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) }); failed != nil {
			return failed
		}
		return err
	}}
	listener, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another --socket", err)
	}
	var engine unix.Stat_t
	if unix.Stat(engineSocket, &engine) == nil && engine.Mode&unix.S_IWGRP != 0 {
		if err := errors.Join(os.Chown(path, -1, int(engine.Gid)), os.Chmod(path, 0o660)); err != nil {
			return nil, errors.Join(err, listener.Close())
		}
	}
	return listener, nil
}

type callerKey struct{}

// withCaller adds the identity that the kernel gives for the connection's other end.
func withCaller(ctx context.Context, conn net.Conn) context.Context {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return ctx
	}
	_ = raw.Control(func(fd uintptr) {
		if credentials, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			ctx = context.WithValue(ctx, callerKey{}, actors.Caller{UID: credentials.Uid})
		}
	})
	return ctx
}

func callerOf(ctx context.Context) actors.Caller { return ctx.Value(callerKey{}).(actors.Caller) }
