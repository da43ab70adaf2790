package slurm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/messages"
)

// A batch is what sbatch leaves for a job's first process. It travels in variables, which other users don't see.
type batch struct {
	Script string `json:"-"`
	Files  files
}

const batchVariable, scriptVariable = "BERTH_SLURM_BATCH", "BERTH_SLURM_SCRIPT"

func (b batch) pack(env environment) {
	text, _ := json.Marshal(b) // It has only strings.
	env[batchVariable], env[scriptVariable] = string(text), b.Script
}

// startJob is a job's first process. It gets the script's name and arguments, or those of the srun that made the job.
func (f *front) startJob(ctx context.Context) error {
	env, args := ownEnvironment(), f.args[1:]
	if env["BERTH_TASK_NUMBER"] == "" || len(args) == 0 {
		return errors.New(jobCommand + " is only for sbatch and srun to start")
	}
	if env.number("BERTH_NODE_RANK") > 0 {
		return f.standBy(ctx, env)
	}
	describeLaunch(env)
	if env[batchVariable] == "" {
		f.name = "srun"
		return f.firstStep(ctx, env, args[1:])
	}
	b := batch{Script: env[scriptVariable]}
	if err := json.Unmarshal([]byte(env[batchVariable]), &b); err != nil {
		return err
	}
	delete(env, batchVariable)
	delete(env, scriptVariable)
	if err := cmp.Or(b.Files.prepare(env), b.Files.redirect(env)); err != nil {
		return err
	}
	script := filepath.Join(env["BERTH_SANDBOX"], "slurm_script")
	if err := os.WriteFile(script, []byte(b.Script), 0o700); err != nil {
		return err
	}
	// By way of its interpreter, since the sandbox may be on a noexec mount.
	return become(slices.Concat(interpreter(b.Script), []string{script}, args[1:]), env)
}

// describeLaunch sets the variables that are known only now.
func describeLaunch(env environment) {
	env.set(env["BERTH_TASK_NUMBER"], "JOB_ID", "JOBID")
	env.set(cmp.Or(env["BERTH_NODE_ADDRESSES"], hostName()), "JOB_NODELIST", "NODELIST")
	if env["SLURMD_NODENAME"] = env.nodes()[0]; env["BERTH_GANG_ID"] != "" {
		env[linkVariable] = env["GLOO_SOCKET_IFNAME"]
	}
	env.set(0, "NODEID", "PROCID", "LOCALID", "GTIDS")
	if env["SLURM_ARRAY_TASK_COUNT"] != "" {
		env.set(env["BERTH_ARRAY_NUMBER"], "ARRAY_JOB_ID")
		env.set(env["BERTH_ARRAY_INDEX"], "ARRAY_TASK_ID")
	}
	if restarts := env.number("BERTH_ATTEMPT") - 1; restarts > 0 {
		env.set(restarts, "RESTART_COUNT")
	}
	if deadline := env["BERTH_DEADLINE"]; deadline != "" {
		env.set(deadline, "JOB_END_TIME")
	}
	env.set(cmp.Or(env.number("SLURM_CPUS_ON_NODE"), runtime.NumCPU()), "CPUS_ON_NODE", "JOB_CPUS_PER_NODE")
	describeGPUs(env)
}

func describeGPUs(env environment) {
	if own := ownGPUs(env); len(own) > 0 {
		env["CUDA_VISIBLE_DEVICES"] = strings.Join(own, ",")
		env.set(strings.Join(own, ","), "JOB_GPUS")
		env.set(len(own), "GPUS_ON_NODE")
	}
}

// ownGPUs lists the task's, as CUDA numbers them there.
func ownGPUs(env environment) (indexes []string) {
	for index := range strings.FieldsFunc(env["BERTH_GPUS"], func(r rune) bool { return r == ',' }) {
		indexes = append(indexes, strconv.Itoa(index))
	}
	return indexes
}

// become replaces this process, so that signals and the exit code are the command's own.
func become(command []string, env environment) error {
	program, err := lookPath(command[0], env)
	if err == nil {
		err = syscall.Exec(program, command, messages.Pairs(env))
	}
	return fmt.Errorf("cannot run %s: %w", command[0], err)
}

// lookPath searches the task's PATH, and then its folder, as Slurm does.
func lookPath(name string, env environment) (string, error) {
	if err := os.Setenv("PATH", env["PATH"]+":."); err != nil {
		return "", err
	}
	program, err := exec.LookPath(name)
	if errors.Is(err, exec.ErrDot) {
		return "./" + program, nil
	}
	return program, errors.Unwrap(err)
}

// files are the patterns for a process's stdin, stdout and stderr. An empty one leaves that as it is.
type files [3]string

func readFiles(r *reader, output string) files {
	all := files{r.last("input").value, output, cmp.Or(r.last("error").value, output)}
	for i, pattern := range all {
		if pattern == "none" {
			all[i] = os.DevNull
		}
	}
	return all
}

// checkFiles keeps prepare from making a folder called ~ or $HOME.
func checkFiles(r *reader) {
	for _, option := range []string{"output", "error"} {
		if regexp.MustCompile(`^~|\$[{(\w]`).MatchString(filepath.Dir(r.last(option).value)) {
			r.refuse(option, "~ and variables are not expanded here; write the whole path, in which %%u is your name")
		}
	}
}

// prepare makes the outputs' folders, and empties them unless they may hold this job's earlier output.
func (all files) prepare(env environment) error {
	for _, pattern := range all[1:] {
		if pattern == "" {
			continue
		}
		path, mode := fileName(pattern, env), env["SLURM_OPEN_MODE"]
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return fmt.Errorf("cannot make the folder for the job's output: %w", err)
		}
		other := maps.Clone(env)
		other.set("other", "JOB_ID", "ARRAY_TASK_ID")
		sharedByArray := env["SLURM_ARRAY_TASK_ID"] != "" && path == fileName(pattern, other)
		if mode == "truncate" || mode == "" && env["SLURM_RESTART_COUNT"] == "" && !sharedByArray {
			_ = os.Truncate(path, 0) // It may be missing or a device, and open reports the rest.
		}
	}
	return nil
}

// open returns nil for an empty pattern. Several processes may write one file, so each appends.
func (all files) open(env environment) (opened [3]*os.File, err error) {
	for fd, pattern := range all {
		flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
		if fd == 0 {
			flags = os.O_RDONLY
		}
		if pattern != "" {
			if opened[fd], err = os.OpenFile(fileName(pattern, env), flags, 0o666); err != nil {
				return opened, err
			}
		}
	}
	return opened, nil
}

// redirect makes them this process's own.
func (all files) redirect(env environment) error {
	opened, err := all.open(env)
	for fd, file := range opened {
		if err == nil && file != nil {
			err = unix.Dup3(int(file.Fd()), fd, 0)
		}
	}
	return err
}
