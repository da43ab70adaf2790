package containerizer

import (
	"strings"
	"time"

	"github.com/berth/berth/containerizer/internal/pki"
)

// A CertOrder says whom IssueCerts writes folders for.
type CertOrder struct {
	// Nodes are each NAME[,ADDRESS...]. berth itself needs no address.
	Nodes []string
	// Etcd has ADDRESS[,ADDRESS...] for each of etcd's members.
	Etcd  []string
	Users []string
	// Renew replaces the certificates of those who have one already.
	Renew bool
}

// A CertFolder is what one node, user or member of etcd needs.
type CertFolder struct {
	Folder  string
	Expires time.Time
	// Kept is set if the folder had a certificate already, which was left alone.
	Kept bool
}

// IssueCerts writes folders under dir, which also keeps the fleet's
// authorities. With an error, it returns the folders that it had done.
func IssueCerts(dir string, order CertOrder) (folders []CertFolder, err error) {
	var orders []pki.Order
	addServers := func(role pki.Role, servers []string) {
		for _, server := range servers {
			hosts := strings.Split(server, ",")
			orders = append(orders, pki.Order{Holder: pki.Holder{Role: role, Name: hosts[0]}, Addresses: hosts[1:]})
		}
	}
	addServers(pki.Node, order.Nodes)
	addServers(pki.Etcd, order.Etcd)
	for _, name := range order.Users {
		orders = append(orders, pki.Order{Holder: pki.Holder{Role: pki.User, Name: name}})
	}
	issued, err := pki.Issue(dir, orders, order.Renew)
	for _, folder := range issued {
		folders = append(folders, CertFolder(folder))
	}
	return folders, err
}
