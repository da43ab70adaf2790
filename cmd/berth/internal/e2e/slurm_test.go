package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A slurmUser has Slurm's names on their PATH, and a folder of their own.
type slurmUser struct {
	*node
	folder string
}

func (n *node) slurmUser(t testing.TB) slurmUser {
	t.Helper()
	folder, err := os.MkdirTemp(n.shared, "slurm")
	check(t, err)
	check(t, os.Chmod(folder, 0o777))
	check(t, os.Mkdir(folder+"/bin", 0o755))
	for name := range strings.FieldsSeq("berth sbatch srun squeue scancel sacct sinfo scontrol") {
		check(t, os.Symlink(n.program, filepath.Join(folder, "bin", name)))
	}
	return slurmUser{&node{nodeState: n.nodeState, t: t, caller: n.caller, api: n.api}, folder}
}

func (u slurmUser) shellCommand(script string) *exec.Cmd {
	cmd, own := exec.Command("/bin/bash", "-euc", script), u.command()
	cmd.Dir, cmd.Env, cmd.SysProcAttr = u.folder, slices.Concat(own.Env, []string{"PATH=" + u.folder + "/bin:/usr/bin:/bin"}), own.SysProcAttr
	return cmd
}

func (u slurmUser) shell(script ...string) result {
	u.t.Helper()
	return startProcess(u.t, u.shellCommand(steps(script...))).wait()
}

// sh returns the output, trimmed, of a script that has to succeed.
func (u slurmUser) sh(script ...string) string {
	u.t.Helper()
	return strings.TrimSpace(u.shell(script...).wantCode(0).stdout)
}

func (u slurmUser) await(script, want string) {
	u.t.Helper()
	eventually(u.t, func() error {
		if got := u.shell(script); strings.TrimSpace(got.stdout) != want {
			return fmt.Errorf("want %q from %s", want, got)
		}
		return nil
	})
}

func (u slurmUser) save(name, text string) {
	check(u.t, os.WriteFile(filepath.Join(u.folder, name), []byte(text), 0o644))
}

func sortedLines(text string) string {
	return strings.Join(slices.Sorted(strings.SplitSeq(text, "\n")), "\n")
}

func TestSlurmsScriptsRunAsTheyAre(t *testing.T) {
	t.Parallel()
	n := startNode(t, fourGPUs)
	as := func(name string, test func(*testing.T, slurmUser)) {
		t.Run(name, func(t *testing.T) { test(t, n.slurmUser(t)) })
	}

	as("AScriptFromWindowsHasItsGPUsFilesAndVariables", func(t *testing.T, u slurmUser) {
		script := steps("\ufeff#!/bin/bash -e", "#SBATCH -J 'my job' -p gpu --qos=long", "#SBATCH --gres=gpu:2 --time=1:00:00 # an hour", "#SBATCH -o logs/%x-%j.out -e logs/%j.err",
			`echo "$SLURM_JOB_ID $1 $HOBBY $CUDA_VISIBLE_DEVICES ${SLURM_NTASKS-none}"; echo oops >&2`,
			`[ "$(scontrol show hostnames "$SLURM_JOB_NODELIST")" = "$(hostname)" ]`,
			`berth run --no-image env | grep -c ^SLURM || true`,
			strings.ReplaceAll(probe, "/tmp/gpu", buildDir+"/planting/gpu"), "exit 3", "")
		u.save("job.sh", strings.ReplaceAll(script, "\n", "\r\n"))
		submitted := u.shell("HOBBY=chess CUDA_VISIBLE_DEVICES=7 sbatch --wait job.sh first").wantCode(3)
		id := strings.TrimSpace(strings.TrimPrefix(submitted.stdout, "Submitted batch job "))
		wantContains(t, "the note", submitted.stderr, "passed over", "--partition --qos")
		shown := u.sh("scontrol show job " + id)
		wantContains(t, "scontrol", shown, "Command="+u.folder+"/job.sh\n", "TimeLimit=01:00:00")
		_, task, _ := strings.Cut(shown, "BerthTask=")
		wantEqual(t, "the output", u.sh("cat 'logs/my job-"+id+".out'")+"\n", id+" first chess 0,1 none\n0\n"+opensOwn(u.task(task[:16])))
		wantEqual(t, "the errors", u.sh("cat logs/"+id+".err"), "oops")
		wantEqual(t, "sacct", u.sh("sacct -j "+id+" -P -o JobID,JobName%30,State,ExitCode"), "JobID|JobName|State|ExitCode\n"+id+"|my job|FAILED|3:0")

		u.save("late.sh", "#!/bin/sh\n#SBATCH --begin=midnight\n")
		u.shell("sbatch late.sh").wantRefusal(1, "late.sh:2: #SBATCH --begin=midnight", "lacks")
		for line, script := range map[string]string{":2:": `  #SBATCH -G1`, ":3:": `set -e\n#SBATCH -G1`} {
			wantContains(t, "the note", u.shell(`printf '#!/bin/sh\n`+script+`\n' | sbatch --test-only`).wantCode(0).stderr, line, "is not read")
		}
		u.shell("echo true | sbatch").wantRefusal(1, "#!/bin/bash")
		u.shell("sbatch -G 5 --wrap true").wantRefusal(1, "5")
		u.shell("scancel ''").wantRefusal(1, "no job is named")
		u.shell("scancel --me --name ''").wantRefusal(1, "--name", "empty")
	})

	as("StepsFanOutAndShareTheJobsGPUs", func(t *testing.T, u slurmUser) {
		u.save("job.sh", steps("#!/bin/bash", "#SBATCH --ntasks=2 --gpus-per-task=1 -o out",
			`srun --label sh -c 'printf "$SLURM_PROCID/$SLURM_NTASKS on $CUDA_VISIBLE_DEVICES"'`,
			// Two must overlap to end, and the third has no GPU until one has.
			`for n in 1 2 3; do srun -n1 --gres=gpu:1 sh -ec 'mkdir held$CUDA_VISIBLE_DEVICES; touch seen$CUDA_VISIBLE_DEVICES
				until [ -e seen0 -a -e seen1 ]; do sleep 0.05; done; rmdir held$CUDA_VISIBLE_DEVICES; echo step' & done; wait`,
			`srun -n1 --gres=none sh -c 'echo "none on [${CUDA_VISIBLE_DEVICES-all}]"'`,
			`srun -K sh -c '[ $SLURM_PROCID = 0 ] || exit 200; sleep 9999' 2>/dev/null; echo code $?`))
		wantEqual(t, "the output", sortedLines(u.sh("sbatch -WQ job.sh; cat out")), "0: 0/2 on 0\n1: 1/2 on 1\ncode 200\nnone on []\nstep\nstep\nstep")

		alone := u.shell(`echo piped | srun -G1 sh -c 'cat; echo $SLURM_JOB_NAME $SLURM_NTASKS $SLURM_GPUS_ON_NODE; exit 4'`).wantCode(4)
		wantEqual(t, "an srun outside a job", alone.stdout, "piped\nsh 1 1\n")
	})

	as("ArraysWaitAndAreCancelled", func(t *testing.T, u slurmUser) {
		array := u.sh(`sbatch --parsable -J sweep -a 1-5%1 -G1 --wrap 'echo $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID $((SLURM_JOB_ID - SLURM_ARRAY_JOB_ID))
			until [ -e go ]; do sleep 0.05; done'`)
		after := u.sh("sbatch --parsable -J then -d afterany:" + array + " --wrap true")
		u.await("squeue --me -h -o '%i %j %t %r'", fmt.Sprintf("%s_1 sweep R None\n%[1]s_[2-5] sweep PD JobArrayTaskLimit\n%s then PD Dependency", array, after))
		wantContains(t, "sinfo", u.sh("sinfo -o '%P %t %G'"), "berth* mix gpu:4")
		other := n.as(bob).slurmUser(t)
		wantContains(t, "what another user sees", other.sh("squeue"), "sweep")
		other.shell("scancel "+array).wantRefusal(1, "permission denied")

		u.shell("scontrol update JobId="+array+"_4 TimeLimit=5").wantRefusal(1, "JobId="+array+" ")
		u.shell("scancel "+array+"_").wantRefusal(1, "not a job's id")

		u.await("cat slurm-"+array+"_1.out", array+" 1 1")
		u.sh("scancel " + array + "_[3-4] " + array + "_1; touch go")
		u.await("sacct -nP -o State -j "+array+","+after, "CANCELLED\nCOMPLETED\nCANCELLED\nCANCELLED\nCOMPLETED\nCOMPLETED")
		wantEqual(t, "the outputs", u.sh("grep -h ^[0-9] slurm-*_*.out"), fmt.Sprintf("%s 1 1\n%[1]s 2 2\n%[1]s 5 5", array))
	})

	as("ATrapRequeuesItsJob", func(t *testing.T, u slurmUser) {
		u.save("job.sh", steps("#!/bin/bash", "#SBATCH -G1 -t 10 -o out", `trap 'scontrol requeue $SLURM_JOB_ID' USR1`,
			`echo run ${SLURM_RESTART_COUNT:-0}`, `srun sleep 9999 & wait; wait`))
		id := u.sh("sbatch --parsable job.sh")
		u.await("cat out; squeue -h -j "+id+" -o %T", "run 0\nRUNNING")
		u.sh("scancel --batch --signal=USR1 " + id)
		u.await("grep ^run out; squeue -h -j "+id+" -o %T", "run 0\nrun 1\nRUNNING")
		wantEqual(t, "the new limit", u.sh("scontrol update JobId="+id+" TimeLimit=+5; squeue -h -j "+id+" -o %l"), "15:00")
		u.sh("scancel --name job.sh")
		u.await("sacct -nP -o State -j "+id, "CANCELLED")
	})

	as("MailThatCannotBeSentHoldsUpNoJob", func(t *testing.T, u slurmUser) {
		wantContains(t, "the note", u.shell("sbatch -W --mail-type=ALL --wrap true").wantCode(0).stderr, "--mail-type has no effect", "no --notify-command")
		u.shell("sbatch --mail-type=ALL -G 5 --wrap true").wantRefusal(1, "5")
	})

	as("SrunGivesAShell", func(t *testing.T, u slurmUser) {
		u.shell("srun --pty sh").wantRefusal(1, "--pty", "not a terminal")
		for _, tasks := range []string{"1", "2"} {
			terminal := u.onTerminal(u.shellCommand("PS1='job> ' exec srun -n" + tasks + " --gres=gpu:1 --pty sh"))
			terminal.sees("job> ")
			terminal.awaitRaw()
			terminal.press("echo $(stty size) $SLURM_PROCID/$SLURM_NTASKS on $CUDA_VISIBLE_DEVICES\r")
			terminal.sees("24 91 0/" + tasks + " on 0")
			// Ctrl-C is for what the shell runs, and does not end the job.
			terminal.press("sh -c 'echo a$((1+1)); exec sleep 9999'\r")
			terminal.sees("a2")
			terminal.press("\x03")
			terminal.sees("^C")
			terminal.press("exit 7\r")
			terminal.leaves(7)
		}
	})

	as("TheManualsExample", func(t *testing.T, u slurmUser) {
		u.save("train.py", "")
		check(t, os.WriteFile(u.folder+"/bin/python", []byte("#!/bin/sh\necho $* on $CUDA_VISIBLE_DEVICES\n"), 0o755))
		u.save("train.sh", blocks(t, "docs/users/slurm.md", "bash")[0])
		u.sh(blocks(t, "docs/users/slurm.md", "sh")...)
		u.await("cat train-*.out", "train.py on 0,1")
	})
}

func TestMailTypeAsksForNotices(t *testing.T) {
	t.Parallel()
	n := newNode(t, sharedEngine(t), oneGPU)
	n.useNotifyCommand("")
	n.start()
	u := n.slurmUser(t)
	u.save("job.sh", steps("#!/bin/sh", "#SBATCH --mail-type=begin", "#SBATCH --mail-type=FAIL,TIME_LIMIT", "exit $1"))
	submit := func(args string) (id, notes string) {
		result := u.shell(`scontrol -o show job "$(sbatch -W --parsable ` + args + `)"`).wantCode(0)
		_, id, _ = strings.Cut(result.stdout, "BerthTask=")
		return id[:16], result.stderr
	}
	silent, _ := submit("--mail-type=NONE job.sh 3")
	for args, events := range map[string][]string{"job.sh 0": {"start"}, "job.sh 3": {"start", "fail"}, "--mail-type=END job.sh 0": {"start", "end"}} {
		id, notes := submit(args)
		wantEqual(t, "the notes", notes, "")
		n.awaitNotices(id, events...)
	}
	all, notes := submit("--mail-type=ALL,TIME_LIMIT_80 --mail-user=a@example.com --wrap true")
	wantContains(t, "the notes", notes, "passed over", "--mail-user --mail-type=TIME_LIMIT_80")
	n.awaitNotices(all, "start", "end")
	n.awaitNotices(silent)
}

func TestSubmititRunsItsJobs(t *testing.T) {
	t.Parallel()
	n, python := startNode(t, fourGPUs), cached(t, "submitit/bin/python")
	program, err := os.ReadFile("testdata/jobs.py")
	check(t, err)
	// They mostly wait, for a time limit and for a grace period.
	var runs []*process
	for _, name := range []string{"function", "array", "cancel", "checkpoint"} {
		u := n.slurmUser(t)
		u.save("jobs.py", string(program))
		runs = append(runs, startProcess(t, u.shellCommand("exec "+python+" jobs.py "+name)))
	}
	for _, run := range runs {
		run.wait().wantCode(0)
	}
}
