package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/messages/berthv1"
)

func TestBadOptionsGetTheirRemedy(t *testing.T) {
	d := startDaemon(t, running())
	for line, want := range map[string]string{
		"run --gpu 1 image":                   "did you mean --gpus?",
		"run --pid host image":                "berth: cannot honour Docker's --pid",
		"top":                                 "berth: top needs a terminal",
		"submit a b":                          "submit takes one job file",
		"run --detach-keys ctrl-1 image":      "as in ctrl-p,ctrl-q",
		"exec -d -i a sh":                     "drop -i",
		"tag a":                               "an image and its new name",
		"exec a":                              "needs a task and a command",
		"exec -it a sh":                       "not a TTY",
		"update a":                            "nothing to change",
		"update --gpus all a":                 "the number of GPUs",
		"update --gpus 0.5 a":                 "must be an unsigned integer",
		"logs --tail few a":                   "a number of lines",
		"logs --since 10 a":                   "how long ago",
		"usage --json --csv":                  "give one of them",
		"usage --since 1h --until 2h":         "swap them",
		"ps -f colour=red":                    "KEY is one of",
		"ps -f status=runninh":                `did you mean "running"?`,
		"ps -f name=(":                        "regular expression",
		"ps -f status=failed --format {{.X}}": "the fields are .ID",
		"cp b:/model a:/model":                "the other local",
		"cp ./a:b c":                          "TASK:PATH",
	} {
		code := 1
		if strings.HasPrefix(line, "run") || strings.HasPrefix(line, "exec") {
			code = 125
		}
		d.berth(t, line).expect(t, code, "", want)
	}
	if calls := d.recorded(); len(calls) > 0 {
		t.Errorf("the daemon got %q", calls)
	}
}

func TestBareDashHIsHelpAndHidesWhatIsRefused(t *testing.T) {
	p := startDaemon(t, running()).berth(t, "run -h")
	if code, help := p.wait(t), p.stdout.String(); code != 0 || !strings.Contains(help, "--gpu-share") || strings.Contains(help, "--sysctl") {
		t.Errorf("got %d, %s%s", code, help, p.stderr.String())
	}
}

func TestRuntimeWithoutGPUsIsPointedOut(t *testing.T) {
	d := startDaemon(t, ended(berthv1.TaskFinished, 0, ""))
	d.berth(t, "run --runtime nvidia image").expect(t, 0, "", "add --gpus")
	d.berth(t, "run --runtime nvidia --gpus all image").expect(t, 0, "")
}

func TestDetachedRunDoesNotWaitForDependenciesOrAnArray(t *testing.T) {
	for _, spec := range []*berthv1.TaskSpec{{After: []string{"a"}}, {Array: &berthv1.ArraySpec{}}} {
		e := attachment{detach: true, spec: spec, launchedAt: time.Now().Add(time.Hour), task: &berthv1.Task{State: berthv1.TaskQueued}}
		if !e.done() {
			t.Errorf("it stayed with %v", spec)
		}
	}
}

func TestAttachedArrayShowsProgressAndExitsWithZeroOrOne(t *testing.T) {
	for state, code := range map[string]int{berthv1.TaskFinished: 0, berthv1.TaskFailed: 1, berthv1.TaskKilled: 1} {
		d := startDaemon(t, &berthv1.Task{State: berthv1.TaskRunning, Reason: "1 of 3 done", Array: &berthv1.ArrayStatus{}})
		p := d.berth(t, "run --array 1-3 image")
		p.stderr.await(t, "1 of 3")
		d.become(&berthv1.Task{State: state, ExitCode: int32(143 * code), Reason: "3 of 3 done", Array: &berthv1.ArrayStatus{}})
		p.expect(t, code, "", taskID+"[1]", "1 of 3", "3 of 3")
	}
}

func TestAttachBeginsAtTheEndAndMissesNothingWhileTheDaemonIsAway(t *testing.T) {
	for _, line := range []string{"attach a", "logs -f --tail 0 a"} {
		for _, earlier := range [][]*berthv1.ReadLogsResponse{nil, {stdout("old\n"), stdout("older\n")}} {
			d := startDaemon(t, running(), earlier...)
			p := d.berth(t, line)
			eventually(t, "a follower", func() bool { return d.followers.Load() > 0 })
			d.stop(t)
			p.stderr.await(t, "away")
			d.become(ended(berthv1.TaskFinished, 0, ""), stdout("one\n"), stdout("two\n"))
			d.listen(t)
			p.expect(t, 0, "one\ntwo\n", "away")
		}
	}
}

func TestTimestampsBeginLinesAndNotChunks(t *testing.T) {
	chunks := []*berthv1.ReadLogsResponse{stdout("a\nb"), {Stream: berthv1.StreamStderr, Data: []byte("x\n")}, stdout("c\nd\n")}
	for i, chunk := range chunks {
		chunk.Time = timestamppb.New(time.Unix(int64(i), 0))
	}
	at := func(second string) string { return "1970-01-01T00:00:0" + second + ".000000000Z " }
	startDaemon(t, running(), chunks...).berth(t, "logs -t a").expect(t, 0, at("0")+"a\n"+at("0")+"bc\n"+at("2")+"d\n", at("1")+"x\n")
}

func TestFiltersNeedOneConditionOfEachKeyAndEveryLabel(t *testing.T) {
	task := &berthv1.Task{
		Id: taskID, Name: "train-2", User: "ada", Uid: 7, Role: "vision/interns", State: berthv1.TaskFailed, ExitCode: 3,
		Gpus: []*berthv1.Gpu{{Index: 2}}, Spec: &berthv1.TaskSpec{Image: "torch:latest", Labels: map[string]string{"a": "1", "b": ""}},
	}
	for line, listed := range map[string]bool{
		"id=0123 name=rain user=ada role=vision ancestor=torch gpu=2 health=none": true,
		"user=bob user=7 status=exited exited=3 label=a=1 label=b":                true,
		"user=ada state=running": false, "label=a label=c": false, "label=a=2": false, "role=vis": false,
		"id=123": false, "name=^rain": false, "image=torch:2": false, "exited=0": false, "gpu=0": false, "parent=0": false,
	} {
		if f, err := parseFilter(strings.Fields(line)); err != nil || f.excludes(task) == listed {
			t.Errorf("%s: want listed to be %t; error %v", line, listed, err)
		}
	}
}

func TestACreatedTaskHasNotExited(t *testing.T) {
	d := startDaemon(t, &berthv1.Task{State: berthv1.TaskCreated})
	d.berth(t, "ps -qf status=created").expect(t, 0, taskID+"\n")
	d.berth(t, "ps -qf exited=0").expect(t, 0, "")
	d.berth(t, "inspect -f {{.State.Status}} a").expect(t, 0, "created\n")
}

func TestOnlyAFilterThatNamesAnEndingFetchesEndedTasks(t *testing.T) {
	for line, want := range map[string]bool{
		"user=ada": false, "status=queued status=running": false, "status=queued status=killed": true, "status=exited": true, "exited=0": true,
	} {
		if f, err := parseFilter(strings.Fields(line)); err != nil || f.asksForEnded() != want {
			t.Errorf("%s: want %t; error %v", line, want, err)
		}
	}
}

func TestCompletionOffersTheTasksThatSuit(t *testing.T) {
	task := ended(berthv1.TaskFinished, 0, "")
	task.Name, task.Spec, task.Uid = "train", &berthv1.TaskSpec{Image: "torch"}, uint32(os.Geteuid())
	d := startDaemon(t, task)
	for line, want := range map[string]string{
		"logs t": "train\tfinished, torch\n:4\n", "logs 01": taskID + "\tfinished, torch\n:4\n", "cp t": "train:\tfinished, torch\n:6\n",
		"run --after t": "train\tfinished, torch\n:4\n", "stop t": ":4\n", "rm train t": ":4\n",
	} {
		d.berth(t, "__complete "+line).expect(t, 0, want, "Completion ended")
	}
}

func TestCompletionOffersAnotherUsersTaskWithTheirName(t *testing.T) {
	task := ended(berthv1.TaskFinished, 0, "")
	task.Name, task.Spec, task.Uid, task.User = "train", &berthv1.TaskSpec{Image: "torch"}, uint32(os.Geteuid()+1), "bob"
	d := startDaemon(t, task)
	for line, want := range map[string]string{"inspect t": ":4\n", "inspect b": "bob/train\tfinished, torch\n:4\n", "cp bob/": "bob/train:\tfinished, torch\n:6\n"} {
		d.berth(t, "__complete "+line).expect(t, 0, want, "Completion ended")
	}
}

var moments = map[string]string{
	"90m": "2026-03-01T09:30:00Z", "1d": "2026-02-28T11:00:00Z", "2026-01-31": "2026-01-30T23:00:00Z",
	"2026-01-31 14:00": "2026-01-31T13:00:00Z", "2026-01-31T14:00:01.5Z": "2026-01-31T14:00:01.5Z", "1700000000.25": "2023-11-14T22:13:20.25Z",
}

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.FixedZone("", 3600))

func TestMomentsAreReadInTheUsersZone(t *testing.T) {
	for text, want := range moments {
		if got, err := parseMoment("since", text, noon); err != nil || got.UTC().Format(time.RFC3339Nano) != want {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
}

func FuzzMomentsAndFilters(f *testing.F) {
	for text := range moments {
		f.Add(text)
	}
	f.Add("name=a.*")
	f.Fuzz(func(t *testing.T, text string) {
		if moment, err := parseMoment("since", text, noon); err == nil && moment.IsZero() && text != "" && text != "0" {
			t.Errorf("%q was taken for no time at all", text)
		}
		if parsed, err := parseFilter([]string{text}); err == nil && len(parsed) != 1 {
			t.Errorf("%q was ignored", text)
		} else {
			parsed.excludes(nil)
		}
	})
}

func TestAJobFileFromAPipeStartsFromTheWorkingFolder(t *testing.T) {
	folder := t.TempDir()
	t.Chdir(folder)
	from, to, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer from.Close()
	fmt.Fprint(to, "{image: a, volumes: './data:/data'}")
	to.Close()
	d := startDaemon(t, running())
	d.berth(t, fmt.Sprint("submit /dev/fd/", from.Fd())).expect(t, 0, taskID+"\n")
	d.locked(func() {
		if source := d.spec.GetMounts()[0].GetSource(); source != folder+"/data" {
			t.Errorf("the source is %s", source)
		}
	})
}

func TestSaveReplacesOnlyAPlainFile(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(syscall.Mkfifo("pipe", 0o600), os.WriteFile("file", nil, 0o600), os.Symlink("file", "link")); err != nil {
		t.Fatal(err)
	}
	d := startDaemon(t, running())
	for _, name := range []string{"pipe", "link"} {
		d.berth(t, "save -o "+name+" image").expect(t, 1, "", "not a plain file")
	}
}

func TestAGangIsOnEachOfItsNodes(t *testing.T) {
	d := startDaemon(t, &berthv1.Task{State: berthv1.TaskRunning, Node: "one,two"})
	d.berth(t, "ps -qf node=two").expect(t, 0, taskID+"\n")
	d.berth(t, "ps -qf node=tw").expect(t, 0, "")
}
