package e2e

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/berth/berth/actors/etcdtest"
	"github.com/berth/berth/messages/berthv1"
)

// The parts share three nodes of two GPUs. They are no subtests, since a daemon ends with the test that started it.
func TestAFleetRidesOutFailures(t *testing.T) {
	t.Parallel()
	f := newFleet(t, []string{"vision: {weight: 2}", "speech: {}"}, twoGPUs, twoGPUs, twoGPUs)
	f.start()
	for _, part := range []func(*testing.T, *fleet){killsTheLeaderInABurst, cutsOffANodeAndHealsIt, stopsAndRestartsEtcd} {
		part(t, f)
		f.nodes[0].removeAll()
		f.awaitTotals(f.nodes, nil)
	}
}

func killsTheLeaderInABurst(t *testing.T, f *fleet) {
	leader, others := f.leader()
	leader.hold("first", "--role=vision/a", "--node", leader.name)
	leader.hold("second", "--role=vision/b", "--node", others[0].name)
	leader.hold("third", "--role=speech", "--node", others[1].name)

	// Every node takes submissions, the leader too. A launch rides through the restart of its daemon.
	const perNode = 5
	roles := []string{"vision/a", "vision/b", "speech"}
	acknowledged := make(chan *berthv1.Task, perNode*len(f.nodes))
	killed := make(chan struct{})
	kill := sync.OnceFunc(func() { leader.crash(); close(killed) })
	var submitters sync.WaitGroup
	for _, m := range f.nodes {
		submitters.Go(func() {
			for i := range perNode {
				name := fmt.Sprint("burst-", m.name, "-", i)
				spec := m.spec(marking(name), 1)
				spec.Name, spec.Role = name, roles[i%len(roles)]
				task, err := m.api.Launch(m.context(), spec)
				if err != nil {
					t.Errorf("submit %s: %v", name, err)
					return
				}
				acknowledged <- task
				if len(acknowledged) > cap(acknowledged)/2 {
					kill()
				}
			}
		})
	}
	awaitClosed(t, killed, "half of the burst")

	// The others go on without it.
	survivor := others[0]
	survivor.awaitState("first", berthv1.TaskUnreachable)
	survivor.run(marking("meanwhile"), "--gpus=1").wantCode(0)
	f.awaitTotals(others, map[string]float64{"vision": 1, "vision/b": 1, "speech": 1})

	leader.start()
	submitters.Wait()
	close(acknowledged)
	names := []string{"first", "second", "third", "meanwhile"}
	for task := range acknowledged {
		survivor.awaitEnd(task.GetId(), berthv1.TaskFinished, 0)
		names = append(names, task.GetName())
	}
	f.awaitTotals(f.nodes, map[string]float64{"vision": 2, "vision/a": 1, "vision/b": 1, "speech": 1})
	f.wantOneRunEach(names...)
	wantEqual(t, "the tasks listed", len(survivor.tasks()), len(names))
	containers := 0
	for _, m := range f.nodes {
		containers += len(m.containers())
	}
	wantEqual(t, "the containers made", containers, len(names))
}

// It is the leader that is cut off, so it is also deposed without being told.
func cutsOffANodeAndHealsIt(t *testing.T, f *fleet) {
	lost, others := f.leader()
	near := others[0]
	near.as(root).must("nodes", "drain", others[0].name)
	near.as(root).must("nodes", "drain", others[1].name)
	stays := near.hold("stays", "--role=vision/a")
	lost.wantRan(stays)
	lost.wantRan(near.hold("moves", "--role=speech", "--reschedule"))
	follower := near.background("logs", "-f", "moves")
	follower.awaitStdout("moves")
	near.launch(forever, "--name=stopped")
	near.launch(forever, "--name=removed")
	near.as(root).must("nodes", "undrain", others[0].name)
	near.as(root).must("nodes", "undrain", others[1].name)
	near.hold("bystander", "--role=vision/b")
	near.awaitPlace(near.submit(marking("waits"), "--name=waits", "--gpus=1", "--node", lost.name))
	all := map[string]float64{"vision": 2, "vision/a": 1, "vision/b": 1, "speech": 1}
	f.awaitTotals(f.nodes, all)

	f.lan.cut(lost.name)
	near.awaitState("stays", berthv1.TaskUnreachable)
	near.berth("kill", "stopped").wantRefusal(1, "when it is back")
	near.must("rm", "-f", "removed")
	near.awaitShared("moves", "ran\nran\n")
	follower.awaitStdout("moves\nmoves\n")
	moved := near.awaitState("moves", berthv1.TaskRunning)
	if moved.GetNode() == lost.name {
		t.Fatalf("the task was not moved: %v", moved)
	}
	f.awaitTotals(others, map[string]float64{"vision": 1, "vision/b": 1, "speech": 1})
	wantRow(t, near.must("ps"), "stays", berthv1.TaskUnreachable, lost.name)
	wantRow(t, near.must("nodes"), lost.name, berthv1.NodeUnreachable)
	near.berth("logs", "stays").wantRefusal(1, lost.name)
	near.run(marking("elsewhere"), "--gpus=1").wantCode(0)

	// On its own side, the node looks after what it has, and takes nothing new.
	wantEqual(t, "the log", lost.must("logs", "stays"), "stays\n")
	lost.run(marking("refused")).wantRefusal(125, "etcd")

	f.lan.heal(lost.name)
	// This needs the GPU that the first run of the moved task had.
	lost.wantRan(near.awaitEnd("waits", berthv1.TaskFinished, 0))
	f.awaitTotals(f.nodes, all)
	for _, m := range f.nodes {
		wantEqual(t, "the container that stayed", m.awaitState("stays", berthv1.TaskRunning).GetDockerId(), stays.GetDockerId())
		wantEqual(t, "the container that moved", m.awaitState("moves", berthv1.TaskRunning).GetDockerId(), moved.GetDockerId())
		wantEqual(t, "the tasks listed", len(m.tasks()), 6)
	}
	near.awaitEnd("stopped", berthv1.TaskKilled, 137)
	eventually(t, func() error {
		if running := lost.docker("ps", "--quiet", "--no-trunc"); running != stays.GetDockerId() {
			return fmt.Errorf("the healed node runs %q", running)
		}
		return nil
	})
	f.wantOneRunEach("stays", "bystander", "waits", "elsewhere")
	wantEqual(t, "the runs of the moved task", f.runs("moves"), 2)
	wantEqual(t, "the runs of the refused task", f.runs("refused"), 0)
}

func stopsAndRestartsEtcd(t *testing.T, f *fleet) {
	first, second, third := f.nodes[0], f.nodes[1], f.nodes[2]
	third.hold("ends", "--role=vision/a", "--node", first.name)
	third.hold("stopped", "--role=vision/a", "--node", second.name)
	// No node is to blame for the silence, so this must not move.
	lasts := first.hold("lasts", "--role=speech", "--reschedule")
	third.awaitPlace(third.submit(marking("later"), "--name=later", "--gpus=2", "--node", first.name))
	f.awaitTotals(f.nodes, map[string]float64{"vision": 2, "vision/a": 2, "speech": 1})

	f.etcd.Kill()
	first.run(marking("refused")).wantRefusal(125, "etcd")
	eventually(t, func() error {
		for _, m := range f.nodes {
			if roles, err := m.api.Roles(m.context()); err != nil || !strings.Contains(fmt.Sprint(roles.GetMissing()), "etcd") {
				return fmt.Errorf("%s has not given up on its lease: %v, %w", m.name, roles, err)
			}
		}
		return nil
	})
	wantRow(t, first.must("ps"), "ends", berthv1.TaskRunning)
	wantContains(t, "the notice", first.berth("nodes").wantCode(0).stderr, "out of date", "etcd")
	wantEqual(t, "the output of exec", first.must("exec", "ends", "echo", "inside"), "inside\n")
	first.touch("ends.end")
	wantEqual(t, "the exit code", first.must("wait", "ends"), "0\n")
	// A daemon can start without etcd, and takes its tasks back.
	second.restart()
	wantEqual(t, "the log", second.must("logs", "stopped"), "stopped\n")
	wantContains(t, "the notice", second.berth("usage").wantCode(0).stderr, "incomplete", "etcd")
	second.must("kill", "stopped")

	f.etcd.Resume()
	f.awaitTotals(f.nodes, map[string]float64{"speech": 1})
	wantEqual(t, "the container that lasted", second.awaitState("lasts", berthv1.TaskRunning).GetDockerId(), lasts.GetDockerId())
	third.awaitEnd("ends", berthv1.TaskFinished, 0)
	third.awaitEnd("stopped", berthv1.TaskKilled, 137)
	third.touch("lasts.end")
	third.awaitEnd("later", berthv1.TaskFinished, 0)
	second.hold("afterwards", "--role=vision/b")
	f.awaitTotals(f.nodes, map[string]float64{"vision": 1, "vision/b": 1})
	f.wantOneRunEach("ends", "stopped", "lasts", "later", "afterwards")
	wantEqual(t, "the runs of the refused task", f.runs("refused"), 0)
}

func TestAFleetOutlivesEtcdsDataAndANodesDisk(t *testing.T) {
	t.Parallel()
	f := newFleet(t, []string{"vision: {}", "speech: {}"}, oneGPU, oneGPU)
	f.start()
	here, there := f.nodes[0], f.nodes[1]
	kept := here.hold("kept", "--role=vision", "--node", here.name)
	here.hold("doomed", "--role=speech", "--node", there.name)
	here.awaitPlace(here.submit(marking("queued"), "--name=queued", "--gpus=1"))

	// A hung etcd takes the connection, so only a time limit tells.
	f.etcd.Freeze()
	here.run("true", "--gpus=1").wantRefusal(125, "etcd")

	f.etcd.Erase()
	f.etcd.Resume()
	here.restart()
	there.restart()
	f.awaitTotals(f.nodes, map[string]float64{"vision": 1, "speech": 1})
	wantEqual(t, "the container that was kept", there.awaitState("kept", berthv1.TaskRunning).GetDockerId(), kept.GetDockerId())
	here.berth("inspect", "queued").wantRefusal(1, "no such task")

	there.killProcesses()
	there.erase(there.workDir)
	here.awaitState("doomed", berthv1.TaskUnreachable)
	there.start()
	info, err := there.api.Info(there.context())
	check(t, err)
	there.idle.Instance = info.GetInstance()
	wantContains(t, "the reason", here.awaitEnd("doomed", berthv1.TaskFailed, 255).GetReason(), "new work folder")
	there.wantRan(here.awaitEnd(here.submit(marking("afterwards"), "--gpus=1"), berthv1.TaskFinished, 0))
	f.wantOneRunEach("kept", "doomed", "afterwards")

	// It is retired, and then taken back.
	here.as(root).must("nodes", "drain", there.name)
	there.stop()
	f.awaitTotals(f.nodes[:1], map[string]float64{"vision": 1})
	here.as(root).must("nodes", "drain", there.name)
	wantNowhere(t, there.name, here.must("nodes"))
	there.start()
}

// A machine that was in use alone takes its tasks along. Its etcd begins as an earlier berth
// allowed, in plain text, and moves to TLS on the same data.
func TestAMachineJoinsAFleetWithItsTasks(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	running := n.launch(marking("running", until("end")), "--name=running", "--gpus=1")
	n.awaitPlace(n.submit(marking("queued"), "--name=queued", "--gpus=1"))
	n.run("true", "--node=gpu2").wantRefusal(125, "not in a fleet")

	certs, alone := t.TempDir(), n.flags
	address := etcdtest.FreeAddress(t)
	host, _, _ := net.SplitHostPort(address)
	n.as(root).berth("certs", certs, "gpu1").wantRefusal(1, "--new")
	n.as(root).must("certs", certs, "--new", "gpu1", "--etcd", host)
	plain, own, peer := "http://"+address, certs+"/_etcd/"+host, etcdtest.FreeAddress(t)
	peers := func(url string) []string {
		return []string{"--listen-peer-urls", url, "--initial-advertise-peer-urls", url, "--initial-cluster", "default=" + url}
	}
	etcd := etcdtest.StartWith(t, etcdtest.Options{
		URL: "https://" + address, Certs: own, Flags: append(peers("http://"+peer), "--listen-client-urls", plain, "--advertise-client-urls", plain),
	})
	inFleet := slices.Concat(alone, []string{"--node-name=gpu1", "--advertise", freeAddresses(t, 1)[0], "--tls-dir", certs + "/gpu1", "--etcd"})
	n.stop()
	n.flags = slices.Concat(inFleet, []string{plain})
	n.tryStart().wantRefusal(1, "must be https", "same data")
	etcd.Restart(append(peers("https://"+peer), "--peer-client-cert-auth",
		"--peer-trusted-ca-file", own+"/ca.pem", "--peer-cert-file", own+"/cert.pem", "--peer-key-file", own+"/key.pem")...)
	n.flags = slices.Concat(inFleet, []string{etcd.URL()})
	n.start()
	n.awaitPlace(n.submit(marking("later"), "--name=later", "--gpus=1"), "number 2")

	n.stop()
	etcd.Restart("--listen-client-urls", plain, "--advertise-client-urls", plain) // Now it has the fleet's data.
	etcd.Restart("--client-cert-auth=false", "--trusted-ca-file=")
	wantContains(t, "the refusal", n.tryStart().wantCode(1).stderr, "berth: etcd at "+etcd.URL(), "no certificate", "--client-cert-auth")
	etcd.Restart()
	n.start()
	member{node: n, name: "gpu1"}.wantRan(n.awaitState(running.GetId(), berthv1.TaskRunning))
	n.touch("end")
	n.awaitEnd("queued", berthv1.TaskFinished, 0)
	n.awaitEnd("later", berthv1.TaskFinished, 0)

	etcd.Restart("--quota-backend-bytes=1")
	eventually(t, func() error {
		if said := n.run("true").wantCode(125).stderr; !strings.Contains(said, "over its quota") || strings.Contains(said, "does not answer") {
			return errors.New(said)
		}
		return nil
	})
	wantRow(t, n.must("nodes"), "gpu1", berthv1.NodeUnhealthy, "over its quota", "alarm disarm")

	n.flags = alone
	n.restart()
	n.awaitEnd("later", berthv1.TaskFinished, 0)
	for _, name := range []string{"running", "queued", "later"} {
		wantEqual(t, "the runs of "+name, n.readShared(name), "ran\n")
	}
}

// wantRow checks that one line of a table holds all of cells.
func wantRow(t testing.TB, table string, cells ...string) {
	t.Helper()
rows:
	for row := range strings.Lines(table) {
		for _, cell := range cells {
			if !strings.Contains(row, cell) {
				continue rows
			}
		}
		return
	}
	t.Errorf("no row has all of %q:\n%s", cells, table)
}
