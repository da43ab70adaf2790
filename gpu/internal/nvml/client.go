// Package nvml asks NVIDIA's management library about the GPUs. A call into it
// can hang for good or end its process, so all are made by a helper: this
// program, started again under HelperName.
package nvml

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/berth/berth/gpu/internal/hardware"
)

// HelperName is the helper's argv[0].
const HelperName = "berth-nvml"

const (
	// abandonAfter is long because a first call, which wakes every GPU, can be.
	abandonAfter = 2 * time.Minute
	exitWait     = time.Second
	libraryFlag  = "--library="
	// answerFD keeps answers apart from whatever the library prints.
	answerFD = 3
)

// An AbsentError means that there is no library to load, as against a broken one.
type AbsentError string

func (e AbsentError) Error() string { return string(e) }

var errHung = errors.New("the NVIDIA driver is not answering; see `dmesg`, and reboot if that lasts")

// A Target is the library to ask, and the device nodes of the cards that it must leave alone.
type Target struct {
	Library string
	Hidden  []string
}

// A Limit is the most of a card's memory that a cgroup's processes may take.
type Limit struct {
	CardUUID string
	// Cgroup is its folder's full path.
	Cgroup string
	Bytes  uint64
}

// A question is a line on the helper's standard input. It asks for a report,
// unless it has a limit to set.
type question struct {
	Hidden []string
	Limit  *Limit
}

// An answer is the helper's reply. After one that is final, the client ends the helper.
type answer struct {
	Report hardware.Report
	// Refusal says why a limit was not set.
	Refusal        string
	Absent, Broken string
	// Outdated means that only a new helper will do: the library on disk is no
	// longer the one loaded, or other cards are to be hidden.
	Outdated bool
}

// A Client keeps at most one helper. When a call's context ends first, its
// question stays open, and further calls fail at once until it is answered.
// It is not safe for concurrent use.
type Client struct {
	helper *helper
	// xids came with answers that were not passed on.
	xids []hardware.Xid
}

// Report describes the cards that are not hidden.
func (c *Client) Report(ctx context.Context, target Target) (hardware.Report, error) {
	reply, err := c.call(ctx, target, nil)
	if err != nil {
		return hardware.Report{}, err
	}
	reply.Report.Xids, c.xids = c.xids, nil
	return reply.Report, nil
}

// SetLimit does nothing on a card that turns out to have no limits, as later reports then say.
func (c *Client) SetLimit(ctx context.Context, target Target, limit Limit) error {
	_, err := c.call(ctx, target, &limit)
	return err
}

// call starts a helper if need be.
func (c *Client) call(ctx context.Context, target Target, limit *Limit) (answer, error) {
	if err := c.settle(); err != nil {
		return answer{}, err
	}
	q := question{target.Hidden, limit}
	reply, err := c.ask(ctx, target.Library, q)
	if reply.Outdated {
		reply, err = c.ask(ctx, target.Library, q)
	}
	switch {
	case reply.Absent != "":
		err = AbsentError(reply.Absent)
	case reply.Broken != "" || reply.Refusal != "":
		err = errors.New(reply.Broken + reply.Refusal)
	case reply.Outdated:
		err = errors.New("the NVIDIA driver's files are being replaced")
	}
	return reply, err
}

// settle deals with a question that an earlier call left open.
func (c *Client) settle() error {
	h := c.helper
	if h == nil || h.askedAt.IsZero() {
		return nil
	}
	select {
	case late, alive := <-h.answers:
		c.accept(late, alive)
		return nil
	default:
	}
	// One that is stuck in the kernel survives this, and so has no successor.
	if time.Since(h.askedAt) > abandonAfter {
		h.kill()
	}
	return errHung
}

func (c *Client) ask(ctx context.Context, library string, q question) (answer, error) {
	if c.helper == nil {
		var err error
		if c.helper, err = startHelper(library); err != nil {
			return answer{}, fmt.Errorf("start %s: %w", HelperName, err)
		}
	}
	h := c.helper
	h.askedAt = time.Now()
	_ = json.NewEncoder(h.questions).Encode(q) // a dead helper closes answers
	select {
	case reply, alive := <-h.answers:
		c.accept(reply, alive)
		if !alive {
			return answer{}, fmt.Errorf("the NVIDIA library crashed (%s); reinstall the driver if that lasts", h.exitCause())
		}
		return reply, nil
	case <-ctx.Done():
		return answer{}, errHung
	}
}

func (c *Client) accept(reply answer, alive bool) {
	c.helper.askedAt = time.Time{}
	c.xids = append(c.xids, reply.Report.Xids...)
	if !alive || reply.final() {
		c.Close()
	}
}

func (a answer) final() bool {
	return a.Absent != "" || a.Broken != "" || a.Outdated
}

// Close ends the helper, without waiting long for one that is stuck.
func (c *Client) Close() {
	if c.helper == nil {
		return
	}
	c.helper.kill()
	select {
	case <-c.helper.exited:
	case <-time.After(exitWait):
	}
	c.helper = nil
}

type helper struct {
	cmd       *exec.Cmd
	questions io.WriteCloser
	// answers is closed once the process has been reaped, and exited with it.
	answers chan answer
	exited  chan struct{}
	stderr  firstLine
	// askedAt is zero unless a question is open.
	askedAt time.Time
}

func startHelper(library string) (*helper, error) {
	answers, answerEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer answerEnd.Close()

	h := &helper{answers: make(chan answer, 1), exited: make(chan struct{})}
	h.cmd = &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{HelperName, libraryFlag + library},
		Stderr: &h.stderr, ExtraFiles: []*os.File{answerEnd}, WaitDelay: exitWait,
		// Ctrl-C is for the daemon. The helper ends when its input does.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if h.questions, err = h.cmd.StdinPipe(); err == nil {
		err = h.cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, answers.Close())
	}
	go h.listen(answers)
	return h, nil
}

func (h *helper) listen(answers *os.File) {
	defer close(h.exited)
	defer close(h.answers)
	defer answers.Close()
	for decoder := json.NewDecoder(answers); ; {
		var reply answer
		if decoder.Decode(&reply) != nil {
			break
		}
		h.answers <- reply // never blocks: only one question is open at a time
	}
	h.kill()
	_ = h.cmd.Wait() // see exitCause
}

func (h *helper) kill() {
	// Both fail only when repeated.
	_ = h.cmd.Process.Kill()
	_ = h.questions.Close()
}

// exitCause says how the helper ended. It is valid once answers is closed.
func (h *helper) exitCause() string {
	if line, _, _ := bytes.Cut(h.stderr, []byte("\n")); len(line) > 0 {
		return string(line)
	}
	return h.cmd.ProcessState.String()
}

// firstLine keeps enough of what is written to it for one line.
type firstLine []byte

func (f *firstLine) Write(p []byte) (int, error) {
	const limit = 300
	*f = append(*f, p[:min(len(p), limit-len(*f))]...)
	return len(p), nil
}
