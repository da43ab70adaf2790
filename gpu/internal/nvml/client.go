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
	abandonAfter = time.Minute
	exitWait     = time.Second
	libraryFlag  = "--library="
	// answerFD keeps answers apart from whatever the library prints.
	answerFD = 3
)

// An AbsentError means that there is no library to load, as against a broken one.
type AbsentError string

func (e AbsentError) Error() string { return string(e) }

var errHung = errors.New("the NVIDIA driver is not answering; see `dmesg`, and reboot if that lasts")

// An answer is the helper's reply to one byte on its standard input. After any
// but a report, the client ends the helper.
type answer struct {
	Report         hardware.Report
	Absent, Broken string
	// Replaced means that the library on disk is no longer the one loaded.
	Replaced bool
}

// A Client keeps at most one helper. It is not safe for concurrent use.
type Client struct {
	helper *helper
	// xids came with answers that were not passed on.
	xids []hardware.Xid
}

// Report asks the library, starting a helper if need be. When ctx ends first the
// question stays open, and further calls fail at once until it is answered.
func (c *Client) Report(ctx context.Context, library string) (hardware.Report, error) {
	if err := c.settle(); err != nil {
		return hardware.Report{}, err
	}
	reply, err := c.ask(ctx, library)
	if reply.Replaced {
		reply, err = c.ask(ctx, library)
	}
	switch {
	case err != nil:
		return hardware.Report{}, err
	case reply.Absent != "":
		return hardware.Report{}, AbsentError(reply.Absent)
	case reply.Broken != "":
		return hardware.Report{}, errors.New(reply.Broken)
	case reply.Replaced:
		return hardware.Report{}, errors.New("the NVIDIA driver's files are being replaced")
	}
	reply.Report.Xids, c.xids = c.xids, nil
	return reply.Report, nil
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

func (c *Client) ask(ctx context.Context, library string) (answer, error) {
	if c.helper == nil {
		var err error
		if c.helper, err = startHelper(library); err != nil {
			return answer{}, fmt.Errorf("start %s: %w", HelperName, err)
		}
	}
	h := c.helper
	h.askedAt = time.Now()
	_, _ = h.questions.Write([]byte{'\n'}) // a dead helper closes answers
	select {
	case reply, alive := <-h.answers:
		c.accept(reply, alive)
		if !alive {
			return answer{}, fmt.Errorf("the NVIDIA library crashed (%s); reinstall the driver if that lasts", h.epitaph())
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
		c.helper.kill()
		c.helper = nil
	}
}

func (a answer) final() bool {
	return a.Absent != "" || a.Broken != "" || a.Replaced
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
	questions *os.File
	// answers is closed once the process has been reaped, and exited with it.
	answers chan answer
	exited  chan struct{}
	stderr  firstLine
	// askedAt is zero unless a question is open.
	askedAt time.Time
}

func startHelper(library string) (*helper, error) {
	stdin, questions, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	answers, answerEnd, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, questions.Close())
	}
	defer answerEnd.Close()

	h := &helper{questions: questions, answers: make(chan answer, 1), exited: make(chan struct{})}
	h.cmd = &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{HelperName, libraryFlag + library},
		Stdin: stdin, Stderr: &h.stderr, ExtraFiles: []*os.File{answerEnd}, WaitDelay: exitWait,
		// Ctrl-C is for the daemon. The helper ends when its input does.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if err := h.cmd.Start(); err != nil {
		return nil, errors.Join(err, questions.Close(), answers.Close())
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
	_ = h.cmd.Wait() // see epitaph
}

func (h *helper) kill() {
	// Both fail only when repeated.
	_ = h.cmd.Process.Kill()
	_ = h.questions.Close()
}

// epitaph says how the helper ended. It is valid once answers is closed.
func (h *helper) epitaph() string {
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
