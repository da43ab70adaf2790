package docker

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/messages/clock"
)

const (
	// dripPause is well under any client's patience with a silent engine.
	dripPause = 5 * time.Second
	// dripsInHeader keeps a line under Python's limit. It takes 100 lines, which last for a year.
	dripsInHeader = 60_000
	probePause    = time.Second
	// lastWords is how long a client has to take the end of an answer, when it must end.
	lastWords = time.Second
)

// A heldConn is a connection that has been taken from the server.
type heldConn struct {
	net.Conn
	// input begins with what the server had read already.
	input io.Reader
}

// hold takes the connection, and sends the beginning of an answer.
func (c *call) hold(beginning string) error {
	conn, buffered, err := http.NewResponseController(c.w).Hijack()
	if err != nil {
		return invalid("this call needs HTTP/1.1")
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	c.held = &heldConn{conn, io.MultiReader(bytes.NewReader(early), conn)}
	context.AfterFunc(c.ctx, func() { _ = conn.SetDeadline(time.Now().Add(lastWords)) })
	go func() {
		// To a reader, the end of stdin and of the client look the same. A write of nothing fails only after the latter.
		for clock.Sleep(c.ctx, probePause) {
			if _, err := conn.Write(nil); err != nil {
				c.leave()
			}
		}
	}()
	_, err = io.WriteString(conn, beginning)
	return err
}

// awaitReader gives the client time to take all that it was sent. docker-py loses what it reads along with the headers.
func (h *heldConn) awaitReader() {
	socket, ok := h.Conn.(syscall.Conn)
	if !ok {
		return
	}
	raw, err := socket.SyscallConn()
	for unread, began := 1, time.Now(); err == nil && unread > 0 && time.Since(began) < lastWords; time.Sleep(100*time.Microsecond + time.Since(began)/10) {
		err = raw.Control(func(fd uintptr) { unread, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	}
}

// patiently runs work, which must not answer, and keeps the client from timing out meanwhile. It opens a
// "100 Continue", and drips into one of its headers: clients put up with only a few whole ones.
func (c *call) patiently(work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	for drips := 1; ; drips++ {
		select {
		case err := <-done:
			return err
		case <-time.After(dripPause):
		}
		// A client that has left ends ctx, and one that can't be held waits in silence.
		switch {
		case c.held == nil:
			_ = c.hold("HTTP/1.1 100 Continue\r\nBerth-Waiting: .")
		case drips%dripsInHeader == 0:
			_, _ = io.WriteString(c.held, "\r\nBerth-Waiting: .")
		default:
			_, _ = io.WriteString(c.held, ".")
		}
	}
}

// reply ends what patiently began, and gives the answer.
func (h *heldConn) reply(status int, header http.Header, body []byte) error {
	if _, err := fmt.Fprint(h, "\r\n\r\n"); err != nil {
		return err
	}
	return (&http.Response{
		StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Header: header, Close: true,
		ContentLength: int64(len(body)), Body: io.NopCloser(bytes.NewReader(body)),
	}).Write(h)
}

// close lets the client leave first. With its input unread, it would get a reset in place of the end.
func (h *heldConn) close() {
	if half, ok := h.Conn.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_ = h.SetReadDeadline(time.Now().Add(lastWords))
		_, _ = io.Copy(io.Discard, h.Conn)
	}
	_ = h.Close()
}
