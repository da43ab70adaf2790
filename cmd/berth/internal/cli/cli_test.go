package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/berth/berth/messages/berthv1"
)

func TestMisuseGetsOneLineAndReachesNoDaemon(t *testing.T) {
	d := startDaemon(t, running())
	for line, want := range map[string]string{
		"run":                  "run needs an image",
		"run -it image":        "not a TTY",
		"run --gpus 1.5 image": "The 'gpus' resource must be an unsigned integer",
		"run -H tcp:// image":  "must be a unix socket's",
		"lgos":                 "did you mean `berth logs`?",
		"gpus drian":           "did you mean `berth gpus drain`?",
		"gpus drain":           "needs a GPU's index or UUID",
		"ps x":                 "takes no arguments",
		"ps -q --json":         "give one of them",
		"logs a b":             "takes one task",
		"wait":                 "needs a task's id or name",
		"stop -t soon a":       `invalid --timeout "soon": give a whole number`,
		"stop -t -1 a":         "0 to kill at once",
		"kill -s NOPE a":       "such as TERM",
		"kill -s 0 a":          "from 1 to 64",
	} {
		code := 1
		if strings.HasPrefix(line, "run") {
			code = 125
		}
		d.berth(t, line).expect(t, code, "", want)
	}
	if calls := d.recorded(); len(calls) > 0 {
		t.Errorf("the daemon got %q", calls)
	}
}

func TestMissingDaemonIsReportedOnce(t *testing.T) {
	d := startDaemon(t, running())
	d.stop(t)
	d.berth(t, "run image").expect(t, 125, "", "no berth daemon is listening at "+d.socket)
	for _, line := range []string{"ps", "gpus", "logs -f a", "wait a b", "stop a b", "rm a b"} {
		d.berth(t, line).expect(t, 1, "", "no berth daemon is listening")
	}
	d.berth(t, "version").expect(t, 0, "client: v1\ndaemon: not running\n")
}

func TestCommandsMakeTheCallsTheyName(t *testing.T) {
	for line, want := range map[string]string{
		"stop a":               "stop",
		"stop -t 3 a":          "stop 3s",
		"kill a":               "stop 0s",
		"kill -s 9 a":          "stop 0s",
		"kill -s hup a":        "signal hangup",
		"kill -s SIGINT a":     "signal interrupt",
		"kill --signal 15 a":   "signal terminated",
		"rm a":                 "remove force=false",
		"rm -f a":              "remove force=true",
		"gpus drain a":         "drain a",
		"gpus undrain a":       "undrain a",
		"stop --timeout 0 a":   "stop 0s",
		"rm a --force=false":   "remove force=false",
		"kill -s SIGKILL -- a": "stop 0s",
	} {
		d := startDaemon(t, running())
		d.berth(t, line).expect(t, 0, "a\n")
		d.awaitCalls(t, want)
	}
}

func TestOneBadArgumentDoesNotHoldUpTheRest(t *testing.T) {
	d := startDaemon(t, ended(berthv1.TaskFailed, 3, ""))
	d.berth(t, "rm a missing\x1b b").expect(t, 1, "a\nb\n", `no such task: missing\x1b`)
	d.berth(t, "wait missing1 a missing2").expect(t, 1, "3\n", "missing1", "missing2")
}

func TestListingsAreArraysEvenWhenEmpty(t *testing.T) {
	d := startDaemon(t, ended(berthv1.TaskFinished, 0, ""))
	d.berth(t, "ps --json").expect(t, 0, "[]\n")
	d.berth(t, "gpus --json").expect(t, 0, "[]\n", "no driver")
	d.berth(t, "ps -q").expect(t, 0, "")
	d.berth(t, "ps -aq").expect(t, 0, taskID+"\n")
	d.berth(t, "version --json").expect(t, 0, "{\n  \"client\": \"v1\",\n  \"daemon\": \"v2\"\n}\n")
}

func TestInspectWritesOneObjectEachWithZeroValues(t *testing.T) {
	p := startDaemon(t, running()).berth(t, "inspect a b")
	if code := p.wait(t); code != 0 {
		t.Fatal(code, p.stderr.String())
	}
	objects := json.NewDecoder(strings.NewReader(p.stdout.String()))
	for range 2 {
		var task map[string]json.RawMessage
		if err := objects.Decode(&task); err != nil {
			t.Fatal(err)
		}
		for field, want := range map[string]string{
			"id": `"` + taskID + `"`, "name": `""`, "state": `"running"`, "reason": `""`, "exitCode": "0",
			"role": `""`, "gpus": "[]", "dockerId": `""`, "executorPid": "0", "traceId": `""`,
		} {
			if got := string(task[field]); got != want {
				t.Errorf("%s is %s, want %s", field, got, want)
			}
		}
	}
}
