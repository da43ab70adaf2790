package top

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/berth/berth/messages/berthv1"
)

// crowd is a node with a running task on each GPU, and a queue. Every free text is written.
func crowd(gpus, queued int, written string) machine {
	listing := &berthv1.ListGpusResponse{Problem: written}
	var tasks []*berthv1.Task
	for i := range gpus + queued {
		task := &berthv1.Task{
			Id: fmt.Sprint("t", i), State: berthv1.TaskQueued, QueuePosition: int32(i - gpus + 1),
			User: written, Role: written, Reason: written, Spec: &berthv1.TaskSpec{Image: written},
		}
		if i < gpus {
			task.State = berthv1.TaskRunning
			listing.Gpus = append(listing.Gpus, &berthv1.Gpu{
				Index: int32(i), Model: written, Reason: written, State: berthv1.GpuAllocated, Tasks: []string{task.GetId()},
				LoadPercent: new(uint32(250)), MemoryBytes: 80 << 30, MemoryUsedBytes: new(uint64(40 << 30)),
			})
		}
		tasks = append(tasks, task)
	}
	return arrange(listing, tasks, time.Unix(60, 0))
}

func TestTheScreenFitsAnyTerminalAndKeepsTheCursorInSight(t *testing.T) {
	m := &model{}
	m.show(crowd(56, 2000, strings.Repeat("幅", 200)))
	for _, size := range [][2]int{{0, 0}, {1, 1}, {10, 3}, {20, 7}, {40, 12}, {80, 24}, {300, 100}} {
		m.width, m.height = size[0], size[1]
		for _, m.cursor = range []int{0, 55, 56, 1000, 2055} {
			screen := ansi.Strip(m.View().Content)
			lines := strings.Split(screen, "\n")
			if len(lines) != max(m.height, 1) || slices.ContainsFunc(lines, func(line string) bool { return ansi.StringWidth(line) > m.width }) {
				t.Fatalf("this is not %v:\n%s", size, screen)
			}
			if m.height >= 12 && !slices.ContainsFunc(lines, func(line string) bool {
				return strings.HasPrefix(line, "> ") && strings.Contains(line, m.selected().GetId()+" ")
			}) {
				t.Fatalf("no cursor on %s:\n%s", m.selected().GetId(), screen)
			}
		}
	}
}

func TestUsersTextCannotDriveTheTerminal(t *testing.T) {
	const written = "\x1b]0;title\a\x1b[2J\u202e\x9b\b"
	m := &model{width: 200, height: 24}
	m.show(crowd(2, 2, written))
	m.press("s")
	screens := m.View().Content
	m.logs = &pager{task: &berthv1.Task{Name: written}, ending: written}
	m.logs.write([]byte(written + "\n" + written))
	screens += m.View().Content
	for _, danger := range []string{"\x1b]", "\a", "\x1b[2J", "\u202e", "\x9b", "\b"} {
		if strings.Contains(screens, danger) {
			t.Errorf("%q reached the screen: %q", danger, screens)
		}
	}
}

func TestTheCursorAndTheQuestionStayWithTheirTask(t *testing.T) {
	m := &model{width: 80, height: 24}
	m.show(crowd(3, 0, ""))
	m.press("down")
	m.press("s")
	moved := crowd(3, 0, "")
	moved.tasks, moved.active = moved.tasks[1:], 2
	if m.show(moved); m.selected().GetId() != "t1" {
		t.Errorf("the cursor went to %s", m.selected().GetId())
	}
	moved.tasks, moved.active = moved.tasks[1:], 1
	m.show(moved)
	if m.press("y") == nil || m.notice != "stopping t1" {
		t.Errorf("the question was about t1, and the answer is %q", m.notice)
	}
	if m.press("s"); m.press("n") != nil || m.press("y") != nil {
		t.Error("a task was stopped after a no")
	}
	m.show(machine{})
	for _, key := range []string{"down", "s", "y", "l"} {
		if m.press(key) != nil {
			t.Errorf("%s did something with no task to do it to", key)
		}
	}
}

func TestThePagerKeepsTheEndAndTheReadersPlace(t *testing.T) {
	var p pager
	want := func(lines ...string) {
		t.Helper()
		if got, _ := p.page(2); !slices.Equal(got, lines) {
			t.Errorf("got %q, want %q", got, lines)
		}
	}
	p.write([]byte("\x1b[31mred\x1b[0m\r"))
	p.write([]byte("\n10%\r20%\r"))
	want("red", "20%")
	for i := range 3 * maxLines {
		p.write(fmt.Appendf(nil, "%d\n", i))
	}
	p.scroll(1)
	p.write([]byte("more\n"))
	want("2997", "2998")
	p.scroll(1 << 30)
	want("2001", "2002")
	p.scroll(-1 << 30)
	p.write([]byte(strings.Repeat("x", 3*maxLineBytes)))
	want("more", strings.Repeat("x", maxLineBytes))
}
