package gc

import (
	"testing"
	"time"

	"github.com/berth/berth/messages"
)

func ended(id string, uid uint32, files int64) holding {
	return holding{Task: ran(id, uid, time.Minute), Files: files}
}

func running(id string, uid uint32, files int64) holding {
	return holding{Task: Task{ID: messages.TaskID(id), UID: uid}, Files: files}
}

// full is a disk of 10,000, which needs 2,000 free.
func full(at time.Time, used int64, tasks ...holding) fullDisk {
	return fullDisk{At: at, Used: used, Free: 10_000 - used, Lacking: used - 8000, Tasks: tasks}
}

func TestNothingGoesEarlyToNoPurposeOrForAnothersFault(t *testing.T) {
	fresh, older := ended("a", alice, 7000), ended("b", alice, 3000)
	fresh.EndedAt, older.EndedAt = now, now.Add(-90*time.Second)
	result, success := ended("B", bob, 6000), ended("B", bob, 9000)
	result.EndedAt, success.Succeeded = now.Add(-time.Hour), true
	for name, c := range map[string]struct {
		tasks []holding
		want  string
	}{
		"the hoard goes, and nothing else":     {[]holding{ended("B", bob, 2000), ended("a", alice, 2000), ended("b", alice, 5000)}, "b"},
		"as many as it takes":                  {[]holding{ended("a", alice, 1400), ended("b", alice, 1500), ended("c", alice, 1300), running("d", alice, 1200)}, "ba"},
		"the older of two alike":               {[]holding{ended("a", alice, 3000), older}, "b"},
		"a success stays":                      {[]holding{success}, ""},
		"an earlier result stays":              {[]holding{result, ended("C", bob, 3000)}, ""},
		"a mount filled it":                    {[]holding{ended("B", bob, 4000), ended("a", alice, 10)}, ""},
		"though another has the most":          {[]holding{result, running("C", bob, 10), ended("a", alice, 10)}, ""},
		"another's running task filled it":     {[]holding{ended("B", bob, 3000), running("a", alice, 7000)}, ""},
		"the user's own running task did":      {[]holding{ended("b", alice, 3000), running("a", alice, 7000)}, ""},
		"what has ended would not be enough":   {[]holding{ended("a", alice, 1900), running("b", alice, 1800), running("c", alice, 1800)}, ""},
		"the hoard's client is still attached": {[]holding{fresh, older}, ""},
	} {
		var got messages.TaskID
		for _, id := range full(now, 10_000, c.tasks...).relief(now.Add(-2 * time.Minute)) {
			got += id
		}
		if string(got) != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	// Another user's mount has taken the disk one byte too far.
	if got := full(now, 8001, result, running("C", bob, 10)).relief(now.Add(-time.Second)); got != nil {
		t.Errorf("for another's fault, %q went", got)
	}
}

func TestOnlyTheTaskThatFillsTheDiskIsStopped(t *testing.T) {
	earlier := now.Add(-2 * time.Second)
	for name, c := range map[string]struct {
		before, after fullDisk
		want          messages.TaskID
	}{
		"the largest, and growing":  {full(earlier, 8500, running("a", alice, 5000)), full(now, 9000, running("B", bob, 10), running("a", alice, 5500)), "a"},
		"it has taken the last":     {full(earlier, 9999, running("a", alice, 5000)), full(now, 10_000, running("a", alice, 5001)), "a"},
		"it has stopped growing":    {full(earlier, 10_000, running("a", alice, 5000)), full(now, 10_000, running("a", alice, 5000)), ""},
		"it only trickles":          {full(earlier, 8500, running("a", alice, 5000)), full(now, 8501, running("a", alice, 5001)), ""},
		"it was not seen before":    {fullDisk{}, full(now, 9000, running("a", alice, 5000)), ""},
		"it has ended":              {full(earlier, 8500, running("a", alice, 5000)), full(now, 9000, ended("a", alice, 5500)), ""},
		"a larger one is at rest":   {full(earlier, 8500, running("B", bob, 3000)), full(now, 9000, running("B", bob, 3500), running("a", alice, 5000)), ""},
		"a mount has filled it":     {full(earlier, 8500, running("B", bob, 1000)), full(now, 9000, running("B", bob, 1500)), ""},
		"a mount is filling it":     {full(earlier, 8500, running("B", bob, 3000)), full(now, 9500, running("B", bob, 3100)), ""},
		"no task has anything here": {full(earlier, 8500), full(now, 9000), ""},
	} {
		if filler, found := c.after.filler(c.before); found != (c.want != "") || found && filler.ID != c.want {
			t.Errorf("%s: got %q, %t", name, filler.ID, found)
		}
	}
}
