package pki

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const authoritiesFolder = "_authority"

func openAuthorities(dir string) (fleet, users *tls.Certificate, err error) {
	if fleet, err = openAuthority(dir, "fleet"); err == nil {
		users, err = openAuthority(dir, "users")
	}
	return fleet, users, err
}

// openAuthority makes one only while nothing has been issued: a second one's
// certificates would look right, and no node would accept them.
func openAuthority(dir, name string) (*tls.Certificate, error) {
	folder := filepath.Join(dir, authoritiesFolder, name)
	if _, err := os.Lstat(filepath.Join(folder, certFile)); errors.Is(err, fs.ErrNotExist) {
		for _, pattern := range []string{fleetFile, "*/" + fleetFile, "_*/*/" + fleetFile} {
			if found, _ := fs.Glob(os.DirFS(dir), pattern); len(found) > 0 {
				return nil, fmt.Errorf("%s has certificates, but not the authority that signed them, %s; put it back, or begin a new fleet in an empty folder", dir, folder)
			}
		}
		_, files, err := sign(&x509.Certificate{
			Subject: pkix.Name{CommonName: "berth " + name + " authority"}, NotAfter: time.Now().AddDate(authorityYears, 0, 0),
			IsCA: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
		}, nil)
		if err != nil {
			return nil, err
		}
		if err := writeFiles(folder, files); err != nil {
			return nil, err
		}
	}
	return readPair(folder)
}
