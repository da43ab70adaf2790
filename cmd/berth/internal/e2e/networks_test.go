package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/berth/berth/executor/enginetest"
)

// The engine here keeps no bridges apart itself, so all that holds is berth's doing.
func TestUsersNetworks(t *testing.T) {
	t.Parallel()
	o := startOffice(t, enginetest.Options{Config: map[string]any{"iptables": false, "ip6tables": false, "mtu": 1400}})
	ip := func(line string) { startProcess(t, o.engine.Command("ip", strings.Fields(line)...)).wait().wantCode(0) }
	ip("route add 10.208.0.0/16 dev docker0")
	alice, bob := o.alice(), o.bob()
	const name = "backend"

	alice.run("true", "--network", name).wantRefusal(125, "berth network create "+name)
	alice.berth("network", "create", "../up").wantRefusal(1, "not allowed")
	alice.berth("network", "create", "host").wantRefusal(1, "built in")
	alice.must("network", "create", "--label", "project=one", name)
	alice.berth("network", "create", name).wantRefusal(1, "already")
	wantContains(t, "the network", alice.must("network", "inspect", name), `"10.209.0.0/23"`, `"project": "one"`)
	bob.berth("network", "rm", name).wantRefusal(1, "no network")
	bob.run("true", "--network=berth-u61101-"+name).wantRefusal(125, "no network")

	// The network outlasts a prune.
	alice.run("cat /sys/class/net/eth0/mtu", "--network", name).wantStdout("1400")
	o.docker("network", "prune", "--force")
	server := alice.submit("echo served >/tmp/index.html; httpd -h /tmp; hostname -i; "+forever, "--network", name)
	o.awaitStdout(server, "\n")
	address := strings.TrimSpace(o.stdout(server))
	arrivals := o.sender(server, address)

	// Without the guard all gets through. The next launch puts it back.
	check(t, o.engine.InNetwork(func() error {
		conn := new(nftables.Conn)
		conn.FlushTable(&nftables.Table{Name: "berth", Family: nftables.TableFamilyINet})
		return conn.Flush()
	}))
	wantEqual(t, "what arrives with no guard", arrivals(), []string{"low port", "forged", "plain"})
	alice.run("wget -qO- "+address, "--network", name).wantStdout("served")
	wantEqual(t, "what arrives", arrivals(), []string{"plain"})
	bob.run("nc -w 1 "+address+" 80 </dev/null || echo apart", "--network=bridge").wantStdout("apart")
	alice.berth("network", "rm", name).wantRefusal(1, server)

	alice.must("rm", "-f", server)
	alice.run("true", "--rm", "--network", name).wantCode(0) // It ends before the engine has taken it off the network.
	alice.must("network", "rm", name)
	wantEqual(t, "her networks", alice.must("network", "ls", "-q"), "")
	wantNowhere(t, name, o.docker("network", "ls"))

	many := []string{"network", "create"}
	for i := range 17 {
		many = append(many, fmt.Sprint("n", i))
	}
	alice.berth(many...).wantFailure("16 networks, which is the limit")
	for uid := range caller(100) {
		o.person(uint32(62000+uid), berthGID).must("network", "create", name)
	}
	subnets := strings.Fields(o.docker(append([]string{"network", "inspect", "-f", "{{range .IPAM.Config}}{{.Subnet}}{{end}}"},
		strings.Fields(o.docker("network", "ls", "-q", "--filter=name=berth-u"))...)...))
	wantEqual(t, "the users' subnets", len(subnets), 100+16+1)
	for _, subnet := range subnets {
		if !netip.MustParsePrefix("10.209.0.0/16").Overlaps(netip.MustParsePrefix(subnet)) {
			t.Errorf("%s is not the first that the routes leave free", subnet)
		}
	}
	o.person(62099, berthGID).run("hostname -i | cut -d. -f1,2", "--network", name).wantStdout("10.209")
}

// sender returns a function that sends the engine's network what a task with raw sockets could, and says what arrived.
func (o *office) sender(task, address string) (arrivals func() []string) {
	t, container := o.t, o.task(task).GetDockerId()
	var listener net.PacketConn
	check(t, o.engine.InNetwork(func() (err error) {
		if listener, err = net.ListenPacket("udp4", ":2049"); err != nil {
			return err
		}
		all, _ := filepath.Glob("/proc/sys/net/ipv4/conf/*/rp_filter") // The engine's namespace inherits the machine's.
		for _, setting := range all {
			err = errors.Join(err, os.WriteFile(setting, []byte("0"), 0o644))
		}
		return err
	}))
	t.Cleanup(func() { listener.Close() })
	pid, gateway, _ := strings.Cut(o.docker("inspect", "-f", "{{.State.Pid}} {{range .NetworkSettings.Networks}}{{.Gateway}}{{end}}", container), " ")
	const forged = "192.0.2.7"
	startProcess(t, exec.Command("nsenter", "--net", "--target", pid, "ip", "address", "add", forged+"/32", "dev", "eth0")).wait().wantCode(0)
	inside, err := os.Open("/proc/" + pid + "/ns/net")
	check(t, err)
	t.Cleanup(func() { inside.Close() })

	return func() (arrived []string) {
		check(t, o.engine.InNetwork(func() error {
			if err := unix.Setns(int(inside.Fd()), unix.CLONE_NEWNET); err != nil {
				return err
			}
			for _, packet := range [][2]string{{address + ":1023", "low port"}, {forged + ":2000", "forged"}, {address + ":1024", "plain"}} {
				conn, err := net.DialUDP("udp4", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(packet[0])), &net.UDPAddr{IP: net.ParseIP(gateway), Port: 2049})
				if err != nil {
					return err
				}
				if _, err = conn.Write([]byte(packet[1])); errors.Join(err, conn.Close()) != nil {
					return err
				}
			}
			return nil
		}))
		check(t, listener.SetReadDeadline(time.Now().Add(patience)))
		for buffer := make([]byte, 64); !slices.Contains(arrived, "plain"); {
			n, _, err := listener.ReadFrom(buffer)
			check(t, err)
			arrived = append(arrived, string(buffer[:n]))
		}
		return arrived
	}
}

func usersFindTheirOwnTasksByName(_ *testing.T, o *office) {
	alice, bob := o.alice(), o.bob()
	alice.must("network", "create", "web")
	bob.must("network", "create", "web")
	const serve = "echo $WHOSE >/tmp/index.html; httpd -h /tmp; hostname -i; " + forever
	hers := alice.submit(serve, "-e", "WHOSE=hers", "--network=web", "--name=site", "--network-alias=www")
	his := bob.submit(serve, "-e", "WHOSE=his", "--network=bridge", "--name=site", "-p", "80")
	o.awaitStdout(hers, "\n")
	o.awaitStdout(his, "\n")
	alice.run("wget -qO- site; wget -qO- www", "--network=web").wantStdout("hers", "hers")
	bob.run("wget -qO- site", "--network=bridge").wantStdout("his")

	published := bob.must("port", "site", "80")
	_, port, _ := strings.Cut(published, ":")
	bob.berth("port", "site").wantStdout("80/tcp -> " + published)
	bob.berth("port", "site", "81").wantRefusal(1, "no port")
	bob.berth("inspect", "-f", `{{.State.Status}} {{.spec.network}} {{(index (index .NetworkSettings.Ports "80/tcp") 0).HostPort}}`, "site").wantStdout("running bridge " + port)
	bob.berth("inspect", "-f", "{{.Missing}}", "site").wantRefusal(1, "--format", "Missing")
	alice.run("wget -qO- node:"+port+"; nc -w 1 "+strings.TrimSpace(o.stdout(his))+" 80 </dev/null || echo apart",
		"--network=bridge", "--add-host=node:host-gateway").wantStdout("his", "apart")
	alice.must("kill", hers)
	bob.must("kill", his)
}

func usersBuildOnTheirOwnNetworks(t *testing.T, o *office) {
	bob := o.bob()
	id := bob.submit("echo his >/tmp/index.html; httpd -h /tmp; echo ready; "+forever, "--network=bridge", "--name=mirror")
	o.awaitStdout(id, "ready")
	wantContains(t, "the output", bob.build(nil, "FROM "+image, "RUN echo found-$(wget -qO- mirror)").wantCode(0).stderr, "\nfound-his\n")
	bob.must("kill", id)
}

func usersHaveTheirOwnVolumes(t *testing.T, o *office) {
	alice, bob := o.alice(), o.bob()
	alice.must("volume", "create", "--label=project=one", "results")
	alice.berth("volume", "create", "..").wantRefusal(1, "not allowed")
	id := alice.submit(steps("echo kept >/v/file; ln -s "+alice.home+" /v/link; echo ready", forever), "-v", "results:/v", "-v", "implied:/i")
	o.awaitStdout(id, "ready")
	alice.must("volume", "create", "results")
	folder := o.workDir + "/volumes/61101/results"
	alice.shell("cp " + folder + "/file . && cat file").wantStdout("kept")
	wantContains(t, "the volume", alice.must("volume", "inspect", "results"), `"project": "one"`, folder)
	wantContains(t, "her volumes", alice.must("volume", "ls"), "implied", "results")
	wantNowhere(t, "results", bob.must("volume", "ls", "--json"))
	bob.berth("volume", "rm", "results").wantRefusal(1, "no volume")
	alice.berth("volume", "rm", "results").wantRefusal(1, id)
	alice.must("kill", id)
	stopped := alice.must("create", "-v", "results:/v", image)
	alice.berth("volume", "rm", "results").wantRefusal(1, stopped)
	alice.must("rm", stopped)
	alice.must("volume", "rm", "results", "implied")
	o.wantMissing(folder)
	o.wantOwner(alice.home+"/file", alice.uid)

	admin := o.person(61104, adminGID)
	for _, kind := range []string{"volume", "network"} {
		admin.must(kind, "create", "engines")
		wantContains(t, "the engine's list", o.docker(kind, "ls"), "engines")
		wantContains(t, "the admin's list", admin.must(kind, "ls"), "engines")
		// Admins share the engine's, and a user's of that name is another.
		flag := map[string]string{"volume": "--volume=engines:/v", "network": "--network=engines"}[kind]
		colleague := o.person(61105, adminGID)
		needy := colleague.must("create", flag, image)
		admin.berth(kind, "rm", "engines").wantRefusal(1, needy)
		colleague.must("rm", needy)
		alice.must(kind, "create", "engines")
		alice.must("create", flag, image)
		admin.must(kind, "rm", "engines")
		wantEqual(t, "the engine has it", slices.Contains(strings.Fields(o.docker(kind, "ls")), "engines"), false)
	}
}
