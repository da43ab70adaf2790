package slurm

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/berth/berth/messages"
)

const (
	retryPause = 100 * time.Millisecond
	// outputPatience is how long what a task has left behind may go on writing through srun.
	outputPatience = 2 * time.Second
	maxLineBytes   = 64 << 10
)

// A part is the tasks of a step that run on one node.
type part struct {
	Command []string
	Env     environment
	Files   files
	Label   bool
	// Its tasks have Count ranks from First.
	First, Count int
	// It takes so many of the job's GPUs, or with 0 sees them all.
	GPUs, GPUsPerTask int
	// Slots, unless 0, is how many tasks of such steps the node runs at once.
	Slots int
	// Overlap waits for no other step.
	Overlap bool
}

// waits reports whether the part may have to wait for other steps.
func (p part) waits() bool { return !p.Overlap && p.GPUs+p.Slots > 0 }

// A localRunner runs a part's tasks as children of this process, with which they die. The step's first has stdin.
type localRunner struct {
	part
	stdin          *os.File
	stdout, stderr io.Writer
	exits          chan<- exit

	gpus    []string
	started []*exec.Cmd
}

// acquire waits until the part has its slots and its GPUs to itself, as steps in the background expect.
func (r *localRunner) acquire() (err error) {
	all := ownGPUs(r.Env)
	if r.GPUs > len(all) {
		return fmt.Errorf("%d tasks need %d GPUs, and the job has %d on a node; run fewer, or add --gpu-bind=none", r.Count, r.GPUs, len(all))
	} else if !r.waits() {
		r.gpus = all[:r.GPUs]
		return nil
	}
	if r.Slots > 0 {
		if _, err := lockSome(filepath.Join(r.Env["BERTH_SANDBOX"], "slurm_slot."), r.Count, r.Slots); err != nil {
			return err
		}
	}
	// A step within a step would wait for its own parent.
	if r.Env["SLURM_STEP_GPUS"] != "" {
		held := strings.Split(r.Env["SLURM_STEP_GPUS"], ",")
		r.gpus = held[:min(r.GPUs, len(held))]
		return nil
	}
	r.gpus, err = lockSome(filepath.Join(r.Env["BERTH_SANDBOX"], "slurm_gpu."), r.GPUs, len(all))
	return err
}

// become gives this process's place to the part's one task.
func (r *localRunner) become() error {
	if err := r.acquire(); err != nil {
		return err
	}
	env := r.taskEnv(0, r.gpus)
	if err := r.Files.redirect(env); err != nil {
		return err
	}
	return become(r.Command, env)
}

// lockSome locks count of total numbered files, all or none, for as long as this process or what it becomes lives.
func lockSome(prefix string, count, total int) (numbers []string, err error) {
	for ; count > 0; time.Sleep(retryPause) {
		var held []int
		for n := 0; n < total && len(held) < count; n++ {
			fd, err := unix.Open(prefix+strconv.Itoa(n), unix.O_RDONLY|unix.O_CREAT, 0o600)
			if err != nil {
				return nil, fmt.Errorf("cannot share the job's resources among its steps: %w", err)
			}
			if unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) == nil {
				held, numbers = append(held, fd), append(numbers, strconv.Itoa(n))
			} else {
				_ = unix.Close(fd)
			}
		}
		if len(held) == count {
			break
		}
		for _, fd := range held {
			_ = unix.Close(fd)
		}
		numbers = nil
	}
	return numbers, nil
}

func (p part) taskEnv(local int, gpus []string) environment {
	env := maps.Clone(p.Env)
	env.set(p.First+local, "PROCID")
	env.set(local, "LOCALID")
	var ranks []string
	for other := range p.Count {
		ranks = append(ranks, strconv.Itoa(p.First+other))
	}
	env.set(strings.Join(ranks, ","), "GTIDS")
	if len(gpus) > 0 {
		env.set(strings.Join(gpus, ","), "STEP_GPUS")
		if each := p.GPUsPerTask; each > 0 && (local+1)*each <= len(gpus) {
			gpus = gpus[local*each:][:each]
		}
		env["CUDA_VISIBLE_DEVICES"] = strings.Join(gpus, ",")
	}
	return env
}

func (r *localRunner) start() error {
	program, err := lookPath(r.Command[0], r.Env)
	if err != nil {
		return fmt.Errorf("cannot run %s: %w", r.Command[0], err)
	}
	for local := range r.Count {
		rank, env := r.First+local, r.taskEnv(local, r.gpus)
		opened, err := r.Files.open(env)
		if err != nil {
			return err
		}
		task := &exec.Cmd{Path: program, Args: r.Command, Env: messages.Pairs(env), WaitDelay: outputPatience}
		// Only the terminal's own group may read it.
		task.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: rank > 0 || !term.IsTerminal(0)}
		if opened[0] != nil {
			task.Stdin = opened[0]
		} else if rank == 0 && r.stdin != nil {
			task.Stdin = r.stdin
		}
		outputs := []io.Writer{r.stdout, r.stderr}
		for i, file := range opened[1:] {
			if file != nil {
				outputs[i] = file
			}
			if r.Label {
				outputs[i] = &labeller{to: outputs[i], rank: rank}
			}
		}
		task.Stdout, task.Stderr = outputs[0], outputs[1]
		if err := task.Start(); err != nil {
			return err
		}
		r.started = append(r.started, task)
		go func() {
			_ = task.Wait() // The state says all.
			for _, output := range outputs {
				if l, is := output.(*labeller); is && len(l.line) > 0 {
					_, _ = l.Write([]byte{'\n'})
				}
			}
			code := task.ProcessState.ExitCode()
			if status := task.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
				code = 128 + int(status.Signal())
			}
			r.exits <- exit{rank: rank, code: code}
		}()
	}
	return nil
}

func (r *localRunner) signal(signal syscall.Signal) {
	for _, task := range r.started {
		// An end is for all that the task has started, and a warning for the task alone.
		if task.SysProcAttr.Setpgid && (signal == syscall.SIGTERM || signal == syscall.SIGKILL) && task.Process.Signal(syscall.Signal(0)) == nil {
			_ = syscall.Kill(-task.Process.Pid, signal)
		} else {
			_ = task.Process.Signal(signal) // It may have ended.
		}
	}
}

// A labeller begins each line with its task's rank, and keeps it whole among the others'.
type labeller struct {
	to   io.Writer
	rank int
	line []byte
}

func (l *labeller) Write(data []byte) (int, error) {
	for piece := range bytes.Lines(data) {
		if l.line = append(l.line, piece...); bytes.HasSuffix(piece, []byte("\n")) || len(l.line) > maxLineBytes {
			if _, err := fmt.Fprintf(l.to, "%d: %s", l.rank, l.line); err != nil {
				return 0, err
			}
			l.line = l.line[:0]
		}
	}
	return len(data), nil
}
