package pki

import (
	"crypto/tls"
	"crypto/x509"
	"path/filepath"
)

// Client calls any node of the fleet, as the holder of the folder dir.
func Client(dir string) (*tls.Config, error) {
	own, err := readPair(dir)
	if err != nil {
		return nil, err
	}
	fleet, err := readAuthority(filepath.Join(dir, fleetFile))
	if err != nil {
		return nil, err
	}
	config := toServer(func(chain []*x509.Certificate) error {
		_, err := verify(chain, fleet, nil, nil)
		return err
	})
	config.Certificates = []tls.Certificate{*own}
	return config, nil
}

// toServer puts check in place of the usual one, which goes by the server's address.
func toServer(check func([]*x509.Certificate) error) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if err := check(state.PeerCertificates); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		},
	}
}
