package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const (
	// rereadAfter is how long a renewal or a withdrawal may go unnoticed.
	rereadAfter = time.Second
	// A certificate's end is logged daily, from expiryNotice before it.
	expiryNotice = 30 * 24 * time.Hour
)

// A Keyring is a node's folder in use. It follows changes to the node's own
// certificate and to the withdrawn ones; the authorities stay as they were.
type Keyring struct {
	dir, node    string
	fleet, users *x509.Certificate
	log          *slog.Logger

	mu             sync.Mutex
	own            *tls.Certificate
	withdrawn      []*x509.Certificate
	readAt, warned time.Time
	// problem is the last one logged.
	problem string
}

// OpenKeyring fails unless dir is the folder of this node.
func OpenKeyring(dir, node string, log *slog.Logger) (k *Keyring, err error) {
	if _, err := os.Stat(filepath.Join(dir, authoritiesFolder)); err == nil {
		return nil, fmt.Errorf("%s holds the fleet's authorities; give the node's own folder, %s", dir, filepath.Join(dir, node))
	}
	k = &Keyring{dir: dir, node: node, log: log}
	if k.fleet, err = readAuthority(filepath.Join(dir, fleetFile)); err == nil {
		k.users, err = readAuthority(filepath.Join(dir, usersFile))
	}
	if err != nil {
		return nil, fmt.Errorf("%w; give the folder that `berth certs DIR %s` writes, DIR/%[2]s", err, node)
	}
	if k.users.Equal(k.fleet) {
		return nil, fmt.Errorf("%s and %s in %s are one authority, so etcd would trust every user; copy the folder again", fleetFile, usersFile, dir)
	}
	if err := errors.Join(k.readOwn(), k.readWithdrawn()); err != nil {
		return nil, err
	}
	return k, nil
}

func (k *Keyring) readOwn() error {
	path := filepath.Join(k.dir, keyFile)
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o007 != 0 {
		return fmt.Errorf("%s is open to every user, and whoever reads it is root on the fleet; run `chmod 600 %[1]s`", path)
	}
	own, err := readPair(k.dir)
	if err != nil {
		return err
	}
	holder, err := verify([]*x509.Certificate{own.Leaf}, k.fleet, k.users, nil)
	if err != nil {
		return err
	}
	if holder != (Holder{Node, k.node}) {
		return fmt.Errorf("%s has the certificate of %s, and this is node %q; give its own folder, or correct --node-name", k.dir, holder, k.node)
	}
	k.own = own
	return nil
}

func (k *Keyring) readWithdrawn() error {
	withdrawn, err := readCertificates(filepath.Join(k.dir, withdrawnFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	k.withdrawn = withdrawn
	return nil
}

// current keeps the last good files in use, as while new ones are being copied in.
func (k *Keyring) current() (own *tls.Certificate, withdrawn []*x509.Certificate) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Since(k.readAt) < rereadAfter {
		return k.own, k.withdrawn
	}
	k.readAt = time.Now()
	if err := errors.Join(k.readOwn(), k.readWithdrawn()); err == nil {
		k.problem = ""
	} else if err.Error() != k.problem {
		k.problem = err.Error()
		k.log.Error("a file in --tls-dir is wrong, so its last good version stays in use", "error", err)
	}
	if end := k.own.Leaf.NotAfter; time.Until(end) < expiryNotice && time.Since(k.warned) > 24*time.Hour {
		k.warned = time.Now()
		k.log.Warn("this node's certificate is about to expire; replace it with `berth certs --renew`", "expires", end)
	}
	return k.own, k.withdrawn
}

// Verify says whether a node or a user holds this chain's key, and which. It
// is for each request too: a connection can outlast its certificate.
func (k *Keyring) Verify(chain []*x509.Certificate) (Holder, error) {
	_, withdrawn := k.current()
	return verify(chain, k.fleet, k.users, withdrawn)
}

// Server completes a handshake only with those whom Verify accepts. It leaves
// crypto/tls no pool of authorities, in which either could sign for anyone.
func (k *Keyring) Server() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			_, err := k.Verify(state.PeerCertificates)
			return err
		},
		NextProtos:     []string{"h2", "http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return k.certificate(nil) },
	}
}

func (k *Keyring) certificate(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	own, _ := k.current()
	return own, nil
}

// ToNode accepts that node alone, at whatever address.
func (k *Keyring) ToNode(name string) *tls.Config {
	config := toServer(func(chain []*x509.Certificate) error {
		holder, err := k.Verify(chain)
		if err == nil && holder != (Holder{Node, name}) {
			err = fmt.Errorf("%s answers in place of node %q; check their --advertise", holder, name)
		}
		return err
	})
	config.GetClientCertificate = k.certificate
	return config
}

// ToEtcd accepts a server whose certificate has the address that was dialled.
func (k *Keyring) ToEtcd() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: poolOf(k.fleet), GetClientCertificate: k.certificate}
}
