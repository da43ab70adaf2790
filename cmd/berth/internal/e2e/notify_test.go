package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/berth/berth/gpu/gputest"
	"github.com/berth/berth/messages/berthv1"
)

// useNotifyCommand gives the next daemon a command that keeps each notice in /shared/notices, and then runs script with it in $notice.
func (n *node) useNotifyCommand(script string) {
	n.t.Helper()
	program := filepath.Join(n.dir, "notify")
	check(n.t, os.WriteFile(program, []byte(steps("#!/bin/sh", "cd "+n.shared, "notice=$(cat)", `printf '%s\n' "$notice" >>notices`, script)), 0o755))
	n.flags = append(n.flags, "--notify-command", program)
}

// awaitNotices waits until a task, or with "" the GPUs, has had just these events, and returns the last.
func (n *node) awaitNotices(id string, want ...string) (last *berthv1.Notice) {
	n.t.Helper()
	eventually(n.t, func() error {
		var got []string
		for line := range strings.Lines(n.readShared("notices")) {
			notice := new(berthv1.Notice)
			if err := protojson.Unmarshal([]byte(line), notice); err != nil {
				return err
			}
			if notice.GetTask().GetId() == id {
				got, last = append(got, notice.GetEvent()), notice
			}
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the notices of %q are %q, want %q", id, got, want)
		}
		return nil
	})
	return last
}

func TestPeopleAreTold(t *testing.T) {
	t.Parallel()
	driver := gputest.New(t, "2")
	gpus := driver.GPUs()
	n := nodeOnDriver(t, driver)
	n.tryStart("--notify-command", "/no/such/program --flag").wantRefusal(1, "--notify-command", "no arguments")
	n.useRoles("watched: {idle-warn: 1s}")
	n.start()
	n.run("true", "--notify=end").wantRefusal(125, "no --notify-command")
	n.stop()

	var posts output
	chat := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(&posts, r.Body) }))
	t.Cleanup(chat.Close)
	examples, err := filepath.Abs(checkout + "/docs/examples")
	check(t, err)
	tools := t.TempDir()
	check(t, os.WriteFile(filepath.Join(tools, "sendmail"), []byte("#!/bin/sh\nprintf '%s\\n' \"sendmail $*\n$(cat)\" >>mail\n"), 0o755))
	n.env = append(n.env, "PATH="+tools+":"+os.Getenv("PATH"), "WEBHOOK_URL="+chat.URL)
	n.useNotifyCommand(`case $notice in
*'"name":"hangs"'*) until [ -e unhang ]; do sleep 0.2; done;;
*'"name":"breaks"'*) echo no luck >&2; exit 3;;
*) for example in mail webhook; do printf %s "$notice" | ` + examples + `/notify-$example; done;;
esac`)
	n.start()
	n.awaitDriver("")
	n.run("true", "--notify=finish").wantRefusal(125, "finish", "start,end,fail")

	// Everything below happens while this one's command hangs.
	hangs := n.submit("true", "--name=hangs", "--notify=start,end")
	n.awaitEnd(hangs, berthv1.TaskFinished, 0)
	n.awaitNotices(n.submit("true", "--name=breaks", "--notify", "start, END"), "start", "end")
	n.daemon.awaitStderr("no luck")

	// It leaves 100 MB in the file cache, and holds 40 MB for a moment.
	driver.SetLoad(gpus[0].UUID, 60)
	train := n.submit(steps("dd if=/dev/zero of=$BERTH_SANDBOX/data bs=1M count=100", "dd if=/dev/zero of=/dev/null bs=40M count=20", until("trained"), "exit 7"),
		"--name=train", "--gpus=device=0", "--notify=start,fail", "-e", "TOKEN="+viewsSecret)
	quiet := n.submit("true", "--notify=fail")
	late := n.submit(forever, "--time-limit=100ms", "--notify=fail")
	array := n.submit("true", "--array=0-1", "--notify=start,end")
	n.awaitNotices(array, "start", "end")
	dependent := n.submit("true", "--after=train", "--notify=start,end")

	driver.SetLoad(gpus[1].UUID, 0)
	borrower := n.launch(forever, "--gpus=device=1", "--role=watched", "--preemptible").GetId()
	wantContains(t, "the warning", n.awaitNotices(borrower, "idle").GetSummary(), "idle for over 1s")
	driver.SetLoad(gpus[1].UUID, 50)
	owner := n.as(bob).launch(forever, "--gpus=device=1").GetId()
	n.awaitNotices(borrower, "idle", "preempt")
	driver.RaiseXid(gpus[1].UUID, 79)
	wantContains(t, "the task's fault", n.awaitNotices(owner, "gpu-fault").GetSummary(), "61102/", "GPU 1: Xid 79")
	wantEqual(t, "the faulty GPU", n.awaitNotices("", "gpu-fault").GetGpu().GetUuid(), gpus[1].UUID)
	n.awaitShared("mail", "sendmail -i -- root\nTo: root\nSubject: [berth] GPU 1 is out of use: Xid 79")
	n.awaitNotices(quiet)
	wantContains(t, "the cause", n.awaitNotices(late, "fail").GetSummary(), ", at its time limit")

	// The next daemon repeats the notice that was cut short, and tells of what ended meanwhile.
	n.awaitNotices(hangs, "start")
	n.stop()
	n.touch("unhang")
	n.touch("trained")
	n.start()
	n.awaitNotices(hangs, "start", "start", "end")
	used := n.awaitNotices(train, "start", "fail").GetTask().GetUsed()
	if peak, cpu := used.GetPeakMemoryBytes(), used.GetCpu().AsDuration(); peak < 40<<20 || peak > 80<<20 || cpu < 10*time.Millisecond || used.GetGpuLoadPercent() < 40 || used.GetGpuLoadPercent() > 60 {
		t.Errorf("the task used %v", used)
	}
	n.awaitNotices(dependent, "fail")
	wantRow(t, n.must("ps", "-a"), "train", "peak ", "CPU ", "GPU ")
	n.awaitShared("mail", "sendmail -i -- 61101\nTo: 61101\nSubject: [berth] 61101/train has failed with exit code 7 (peak ")
	n.daemon.awaitOutput(&posts, `61101/train has failed with exit code 7`)
	if notices := n.readShared("notices"); strings.Contains(notices, viewsSecret) || strings.Contains(notices, `"arrayId":"`+array) {
		t.Errorf("the notices have a variable, or one of an array's tasks:\n%s", notices)
	}
}

// The node that has a task tells of it. Of one that no node has had, the node that took the submission does.
// All the nodes write to one file.
func tellsOnceInAFleet(t *testing.T, f *fleet) {
	here, there := f.nodes[0], f.nodes[1]
	held := here.hold("told", "--node", there.name, "--notify=start,end").GetId()
	dependent := here.submit("true", "--after=told", "--notify=fail")
	queued := here.awaitPlace(here.submit("true", "--gpus=4", "--node", there.name, "--after=afterany:"+here.submit("true")))
	if since := queued.GetQueuedAt(); !since.AsTime().After(queued.GetCreatedAt().AsTime()) {
		t.Errorf("a task of %v was queued at %v", queued.GetCreatedAt(), since)
	}
	here.must("stop", held)
	wantEqual(t, "the node of the notice", there.awaitNotices(held, "start", "end").GetNode(), there.name)
	here.awaitNotices(dependent, "fail")
	there.awaitStatusPage(dependent)
}
