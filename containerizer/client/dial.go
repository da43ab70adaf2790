package client

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/berth/berth/containerizer/internal/pki"
)

const (
	maxSocketPath = 107 // the kernel's sun_path, less its NUL
	dialTimeout   = 10 * time.Second
	// A quiet connection over the network is pinged, so that a call notices when that is cut.
	pingAfter = 15 * time.Second
)

func (c *Client) locate(host, certDir string) (err error) {
	scheme, address, _ := strings.Cut(host, "://")
	c.address = address
	switch {
	case scheme == "unix" && len(address) > maxSocketPath:
		return fmt.Errorf("the socket's path %s has %d bytes, and Linux allows %d: use a shorter one", address, len(address), maxSocketPath)
	case scheme == "unix" && address != "":
		return nil
	}
	c.address = strings.TrimSuffix(address, "/")
	switch parsed, err := url.Parse(host); {
	case err != nil || scheme != "https" && scheme != "tcp" || parsed.Host != c.address || parsed.Hostname() == "" || parsed.Port() == "":
		return fmt.Errorf("cannot reach a daemon at %q: the address must be a unix socket's, such as %s, or a fleet's node's, as https://HOST:PORT", host, DefaultHost)
	case certDir == "":
		return fmt.Errorf("the daemon at %s needs a certificate: name your folder from `berth certs DIR --user NAME` with --cert-dir or BERTH_CERT_DIR", c.address)
	}
	if c.tls, err = pki.Client(certDir); err != nil {
		return fmt.Errorf("%w; name your folder from `berth certs DIR --user NAME`, which is DIR/_users/NAME", err)
	}
	c.tls.NextProtos = []string{"h2"}
	return nil
}

// A transport makes a connection for each call, so that none can be left over from a daemon that has since restarted.
type transport struct{ plain, duplex http.Client }

// Do uses HTTP/2 for a call that sends while it receives, which is one of unknown length.
func (t *transport) Do(request *http.Request) (*http.Response, error) {
	if request.ContentLength < 0 {
		return t.duplex.Do(request)
	}
	return t.plain.Do(request)
}

func (c *Client) newTransport() *transport {
	var http1, http2 http.Protocols
	http1.SetHTTP1(true)
	http2.SetUnencryptedHTTP2(true)
	var pings *http.HTTP2Config
	if c.tls != nil { // Over the network all calls use HTTP/2, on the TLS that dial has set up.
		http1, pings = http2, &http.HTTP2Config{SendPingTimeout: pingAfter}
	}
	speaking := func(protocols *http.Protocols) http.Client {
		return http.Client{Transport: &http.Transport{DialContext: c.dial, Protocols: protocols, HTTP2: pings, DisableKeepAlives: true, DisableCompression: true}}
	}
	return &transport{speaking(&http1), speaking(&http2)}
}

func (c *Client) dial(ctx context.Context, _, _ string) (conn net.Conn, err error) {
	if c.tls == nil {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", c.address)
	} else if conn, err = c.dialRemote(ctx); err != nil {
		err = &net.OpError{Op: "dial", Err: err}
	}
	if err != nil {
		return nil, err
	}
	c.connections.Add(1)
	return conn, nil
}

// dialRemote waits for the daemon's greeting. Under TLS 1.3 a refusal of the
// certificate comes after the handshake, and would pass for a broken connection.
func (c *Client) dialRemote(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := (&tls.Dialer{Config: c.tls}).DialContext(ctx, "tcp", c.address)
	if err == nil {
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		greeted := greetedConn{conn, bufio.NewReader(conn)}
		if _, err = greeted.reader.Peek(1); stop() && err == nil {
			return greeted, nil
		}
		_ = conn.Close()
	}
	if ctx.Err() != nil {
		return nil, syscall.ETIMEDOUT // Not the context's error, which would mean that the caller gave up.
	}
	return nil, err
}

type greetedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (g greetedConn) Read(into []byte) (int, error) { return g.reader.Read(into) }

// rootCause strips the layers that repeat the address. An alert is the other side's refusal.
func rootCause(err error) (alert bool, cause error) {
	for {
		failure, ok := errors.AsType[*net.OpError](err)
		if !ok {
			return alert, err
		}
		err, alert = failure.Err, failure.Op == "remote error"
	}
}

// distrusted reports whether either side refused the other's certificate, which no waiting mends.
func distrusted(err error) bool {
	alert, _ := rootCause(err)
	return alert || errors.As(err, new(*tls.CertificateVerificationError))
}

func (c *Client) explainRemote(err error) error {
	alert, cause := rootCause(err)
	unverified, suspect := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case suspect:
		return describe(err, "what listens at %s is not a node of your certificate's fleet: %v", c.address, unverified.Err)
	case alert:
		return describe(err, "the daemon at %s refused your certificate (%v): it has expired or been withdrawn, so ask an admin for a new one", c.address, cause)
	case errors.As(err, new(tls.RecordHeaderError)):
		return describe(err, "what listens at %s does not speak TLS: give the address in the daemon's --advertise", c.address)
	case errors.Is(err, syscall.ECONNREFUSED):
		return describe(errors.Join(err, ErrNoDaemon), "%v at %s: give the address in the --advertise of any node that is up", ErrNoDaemon, c.address)
	}
	return describe(err, "cannot connect to the daemon at %s: %v", c.address, cause)
}
