package e2e

import (
	"fmt"
	"net"
	"path/filepath"
	"syscall"

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
	"github.com/berth/berth/containerizer/client"
)

// berthGID is the group that every node lets in as plain users.
const berthGID = rig.UsersGID

// A caller is a uid, with a group of the same number.
type caller uint32

const (
	root  caller = 0
	alice caller = 61101
	bob   caller = 61102
)

func (c caller) credential() *syscall.Credential { return rig.User(c).Credential() }

func (c caller) dial(socket string) (*net.UnixConn, error) { return rig.User(c).Dial(socket) }

// as is the same node for another caller. Only the three above have an api.
func (n *node) as(c caller) *node {
	return &node{nodeState: n.nodeState, t: n.t, caller: c, api: n.clients[c]}
}

// makeClients gives each caller a Go client. A plain user's goes through a relay.
func (n *node) makeClients() {
	n.t.Helper()
	for _, c := range []caller{root, alice, bob} {
		socket := n.socket
		if c != root {
			socket = filepath.Join(n.dir, fmt.Sprint("relay", c))
			listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
			check(n.t, err)
			n.t.Cleanup(func() { _ = listener.Close() })
			go rig.User(c).Relay(listener, n.socket)
		}
		api, err := client.New(client.Config{Host: "unix://" + socket})
		check(n.t, err)
		n.clients[c] = api
	}
}
