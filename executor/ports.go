package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/berth/berth/messages/berthv1"
)

// listTimeout is how long a submission waits for the engine's list of ports.
const listTimeout = 5 * time.Second

// CheckPorts fails, in one line, if a container or a program of the node has one
// of the ports now. It reserves nothing.
func (r *Runtime) CheckPorts(ctx context.Context, ports []*berthv1.Port) error {
	if !slices.ContainsFunc(ports, func(port *berthv1.Port) bool { return port.GetHostPort() != 0 }) {
		return nil
	}
	listCtx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	// Tasks are admitted while the engine is down. The start then has the last word.
	held, _ := r.engine.HeldPorts(listCtx)
	for _, port := range ports {
		ip, number, protocol := port.GetHostIp(), port.GetHostPort(), cmp.Or(port.GetProtocol(), "tcp")
		if number == 0 {
			continue
		}
		for _, other := range held {
			if other.Port == number && other.Protocol == protocol && addressesOverlap(ip, other.IP) {
				return fmt.Errorf("port %d/%s is taken by the container %s; publish on another, or leave the number out for a free one", number, protocol, other.Container)
			}
		}
		switch err := r.tryPort(protocol, net.JoinHostPort(ip, fmt.Sprint(number))); {
		case errors.Is(err, syscall.EADDRINUSE):
			return fmt.Errorf("port %d/%s is taken by a program of the node; publish on another, or leave the number out for a free one", number, protocol)
		case errors.Is(err, syscall.EADDRNOTAVAIL):
			return fmt.Errorf("cannot publish port %d on %s, which is not an address of the node; leave the address out", number, ip)
		}
	}
	return ctx.Err()
}

func addressesOverlap(a, b string) bool {
	x, y := net.ParseIP(a), net.ParseIP(b)
	return x == nil || y == nil || x.IsUnspecified() || y.IsUnspecified() || x.Equal(y)
}

// tryPort binds a port for a moment.
func (r *Runtime) tryPort(protocol, address string) (err error) {
	// Two tries at once would find each other, and a fork would keep the socket until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	var socket io.Closer
	if protocol == "udp" {
		socket, err = net.ListenPacket(protocol, address)
	} else {
		socket, err = net.Listen(protocol, address)
	}
	if err != nil {
		return err
	}
	return socket.Close()
}
