package slurm

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/messages/berthv1"
)

// requestOf reads directives, which need no daemon.
func requestOf(t *testing.T, lines string) (*berthv1.TaskSpec, error) {
	given, err := directives("job.sh", "#!/bin/sh\n"+lines)
	if err != nil {
		return nil, err
	}
	return (&front{stderr: io.Discard}).request(t.Context(), &reader{settings: given}, "job.sh", nil)
}

func TestDirectivesBecomeARequest(t *testing.T) {
	for lines, want := range map[string]string{
		"":                             "",
		"#SBATCH --gres=gpu":           "gpus {count: 1}",
		"#SBATCH --gres gpu:a100:2":    `gpus {count: 2 model: "a100"}`,
		"#SBATCH --gres=gpu:1g.10gb":   `gpus {count: 1 mig_profile: "1g.10gb"}`,
		"#SBATCH -G2 -c 3 -n2#comment": "gpus {count: 2} cpus: 6",
		"#SBATCH --exclusive":          "gpus {all: true}",
		"#SBATCH --mem=16GB --mem=0":   "",
		"#SBATCH --ntasks-per-node=4 --gpus-per-task=1 --cpus-per-gpu=2 --mem-per-cpu=1G": "gpus {count: 4} cpus: 8 memory_bytes: 8589934592",
		"#SBATCH --gpus-per-node=2 --mem-per-gpu=1025k":                                   "gpus {count: 2} memory_bytes: 4194304",
		"#SBATCH -t 10 --signal=B:SIGUSR1@90":                                             "time_limit {seconds: 600} warn_signal {signal: 10 before {seconds: 90}}",
		"#SBATCH -t 1 --sig=USR2@90":                                                      "time_limit {seconds: 60} warn_signal {signal: 12 before {seconds: 30}}",
		"#SBATCH -c1 --ntasks-per-node=4 --tasks-per-node=2":                              "cpus: 2",
		"#SBATCH -a 0-9%3": "array {last: 9 limit: 3}",
		"\n  # why\n##SBATCH -G 8\n #SBATCH -G 8\n#SBATCH -c 1\ntrue\n#SBATCH -G 8": "cpus: 1",
	} {
		spec, err := requestOf(t, lines)
		got, wanted := &berthv1.TaskSpec{
			Gpus: spec.GetGpus(), Cpus: spec.GetCpus(), MemoryBytes: spec.GetMemoryBytes(), TimeLimit: spec.GetTimeLimit(), WarnSignal: spec.GetWarnSignal(), Array: spec.GetArray(),
		}, new(berthv1.TaskSpec)
		if err != nil || prototext.Unmarshal([]byte(want), wanted) != nil || !proto.Equal(got, wanted) {
			t.Errorf("%q gave %v, %v", lines, got, err)
		}
	}
}

func TestWhatBerthLacksIsRefusedWithItsLine(t *testing.T) {
	for line, want := range map[string]string{
		"--begin=now+1hour":             `lacks the option "--begin"`,
		"--mem-per=1G":                  "lacks the option",
		"-J my job":                     `"job" is not an option`,
		"–time=5":                       `"\u2013time=5"`,
		"-J 'open":                      "quote is left open",
		"--time=1:2:3:4":                "D-H:M:S",
		"--mem=1.5G":                    "whole number",
		"--gres=gpu:1,tmp:10G":          "only such resource",
		"--array=5-1":                   "rising ranges",
		"--array=":                      "rising ranges",
		"-o “a.out”":                    "curly quotes",
		"-o ~/logs/%j.out":              "not expanded",
		"--error=/scratch/$USER/%j.err": "not expanded",
		"-m cyclic":                     "only block",
		"--gpu-bind=map_gpu:1,0":        "only none and closest",
		"-N1 -n4 --ntasks-per-node=2":   "have room for",
		"--ntasks=99999999999999999999": "from 1 to 4096",
		"--output":                      "needs a value",
	} {
		_, err := requestOf(t, "#SBATCH -p gpu\n#SBATCH "+line)
		if err == nil || !strings.HasPrefix(err.Error(), "job.sh:3: #SBATCH "+line+": ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestOnlyACountOfTasksSetsNTASKS(t *testing.T) {
	t.Setenv("SLURM_JOB_ID", "7")
	t.Setenv("SLURM_NTASKS", "9")
	t.Setenv("KEPT", "yes")
	t.Setenv("DROPPED", "yes")
	for lines, want := range map[string]string{
		"#SBATCH -J 'a b'\\#c":                                "a b#c  yes yes ",
		"#SBATCH --ntasks-per-node=2 --export=KEPT,ADDED=a=b": "job.sh 2 yes  a=b",
	} {
		spec, err := requestOf(t, lines)
		env := spec.GetEnv()
		if got := strings.Join([]string{env["SLURM_JOB_NAME"], env["SLURM_NTASKS"], env["KEPT"], env["DROPPED"], env["ADDED"]}, " "); got != want || err != nil {
			t.Errorf("%s gave %q, %v", lines, got, err)
		}
	}
}

func TestTimesAreSlurms(t *testing.T) {
	for text, minutes := range map[string]int{
		"0": 0, "UNLIMITED": 0, "90": 90, "1:01": 2, "2:00:00": 120, "1-2": 1560, "1-2:03": 1563, "1-00:00:01": 1441,
	} {
		if got, err := parseTime(text); got != time.Duration(minutes)*time.Minute || err != nil {
			t.Errorf("%s is %s, %v", text, got, err)
		}
	}
}

func TestFileNamesAndLayouts(t *testing.T) {
	env := environment{"SLURM_JOB_ID": "15", "SLURM_ARRAY_JOB_ID": "12", "SLURM_ARRAY_TASK_ID": "2", "SLURM_JOB_NAME": "%j", "SLURM_PROCID": "3"}
	if got := fileName("%x-%A_%4a-%j-%t-100%%-%s-%z", env); got != "%j-12_0002-15-3-100%-batch-%z" {
		t.Error(got)
	}
	if got := (shape{nodes: 3, tasks: 7}).layout(); got != "3,2(x2)" {
		t.Error(got)
	}
}

func TestAnIDFindsAnArraysIndexes(t *testing.T) {
	tasks := []*berthv1.Task{
		{Id: "plain", Number: 11}, {Id: "twin", Number: 3}, {Id: "other", Number: 3},
		{Id: "a", Number: 12, Array: &berthv1.ArrayStatus{Total: 4}, Spec: &berthv1.TaskSpec{Array: &berthv1.ArraySpec{First: 5, Last: 8}}},
	}
	for id, want := range map[string]string{
		"11": "11 [plain]", "12": "12 [a]", "14": "12_6 [a[6]]", "12_8": "12_8 [a[8]]", "12_[0-6,8]": "12_[5-6,8] [a[5] a[6] a[8]]",
		"17": "no such job", "12_9": "no such job", "11_0": "no such job", "3": "both have", "12.0": "not a job's id",
		"12_": "not a job's id", "12_[]": "not a job's id",
	} {
		found, err := find(tasks, id)
		if got := fmt.Sprint(found.id(), " ", found.references()); err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s is %s, %v", id, got, err)
		}
	}
}

func FuzzDirectives(f *testing.F) {
	f.Add("-N1-2 -n4 --gres=gpu:a:2 -t 1-2:3 --mem 4g -Qv --exclusive=user -a 1-9:2%3 -J 'a b'")
	f.Fuzz(func(t *testing.T, line string) {
		if given, err := directives("job.sh", "#SBATCH "+line); err == nil && !given.has("nodelist", "exclude", "dependency", "signal", "mail-type") {
			_, _ = requestOf(t, "#SBATCH "+line)
		}
	})
}

func TestAnEmptyListOfJobsIsNotEveryJob(t *testing.T) {
	// It has no daemon to ask.
	if err := new(front).scontrol(t.Context(), new(reader), []string{"update", "JobId=,", "TimeLimit=5"}); err == nil {
		t.Error("it was accepted")
	}
}

func TestACreatedTaskHasNotFailed(t *testing.T) {
	if got := (job{task: &berthv1.Task{State: berthv1.TaskCreated}}).state(); got != pending {
		t.Error(got)
	}
}

func TestAnArraysVariablesDescribeTheIndexesThatRun(t *testing.T) {
	spec, err := requestOf(t, "#SBATCH --array=2-15:4")
	env := spec.GetEnv()
	if got := env["SLURM_ARRAY_TASK_MIN"] + " " + env["SLURM_ARRAY_TASK_MAX"] + " " + env["SLURM_ARRAY_TASK_COUNT"]; got != "2 14 4" || err != nil {
		t.Error(got, err)
	}
}

func TestAStepThatAsksForNoGPUsTakesNone(t *testing.T) {
	for option, want := range map[setting]int{{}: 1, {name: "gres", value: "none"}: 0, {name: "gres", value: "gpu:0"}: 0, {name: "gpus", value: "0"}: 0} {
		if got := readShape(&reader{settings: settings{option}}, shape{nodes: 1, gpusPerTask: 1}); got.gpusPerTask != want {
			t.Errorf("%v gave %+v", option, got)
		}
	}
}

func TestAStateThatSlurmLacksIsRefused(t *testing.T) {
	// It has no daemon to ask.
	for name, option := range map[string]string{"scancel": "--state=queued", "squeue": "-tR,queued", "sacct": "-squeued"} {
		if err := (&front{name: name, args: []string{option}}).body()(t.Context()); err == nil || !strings.Contains(err.Error(), `no state "queued"`) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSacctsFormatAllIsEveryField(t *testing.T) {
	var out strings.Builder
	err := printAccounts(&out, nil, &reader{settings: settings{{name: "format", value: "JobID,all%20"}}})
	if len(strings.Fields(out.String())) != 2*len(sacctColumns()) || err != nil {
		t.Error(out.String(), err)
	}
}
