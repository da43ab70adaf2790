package render_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/messages/berthv1"
)

func TestRolesAreDrawnAsATree(t *testing.T) {
	type amounts = map[string]float64
	expect(t, render.Roles([]*berthv1.Role{
		{Name: "a", Weight: 2, Share: 0.5, Allocated: amounts{"gpus": 2.25, "cpus": 0, "mem": 2048}, Guarantee: amounts{"gpus": 4}, Running: 3, Members: []string{"@a", "b"}},
		{Name: "a/b", Weight: 1, Limit: amounts{"gpus": 0}, Queued: 7, MaxTime: durationpb.New(12 * time.Hour)},
		{Name: "a/b/c", Weight: 1},
		{Name: "a/d", Weight: 0.5, Reserved: amounts{"gpus": 1}},
		{Name: "e", Weight: 1},
	}), `
ROLE         WEIGHT  SHARE  IN USE              GUARANTEE  LIMIT   RESERVED  RUNNING  QUEUED  TIME     MEMBERS
a            2       50%    gpus:2.25,mem:2GiB  gpus:4     -       -         3        0       -        @a,b
├─ a/b       1       0%     -                   -          gpus:0  -         0        7       max 12h  -
│  └─ a/b/c  1       0%     -                   -          -       -         0        0       -        -
└─ a/d       0.5     0%     -                   -          -       gpus:1    0        0       -        -
e            1       0%     -                   -          -       -         0        0       -        -
`)
}

func TestUsageTellsUnknownFromIdleAndKeepsTextAsText(t *testing.T) {
	usage := []*berthv1.Usage{
		{User: "ada", Uid: 1, Role: "*", GpuHoursHeld: 10, GpuHoursUsed: 2, GpuHoursMeasured: 8},
		{User: `=f("a",1)`, Uid: 2, Role: "@a;+1\x1b", GpuHoursHeld: 0.5},
	}
	expect(t, render.Usage(usage), `
USER       ROLE       GPU-HOURS HELD  USED   LOAD
ada        *          10.000          2.000  25%
=f("a",1)  @a;+1\x1b  0.500           -      -
(total)    -          10.500          2.000  25%
`)
	var csv strings.Builder
	if err := render.UsageCSV(&csv, usage); err != nil {
		t.Fatal(err)
	}
	expect(t, csv.String(), `
user,uid,role,gpu_hours_held,gpu_hours_used,gpu_hours_measured
ada,1,*,10.000000,2.000000,8.000000
"'=f(""a"",1)",2,'@a;'+1\x1b,0.500000,0.000000,0.000000
`)
}

func TestOutlookGivesTheExpectedStartOnTheReadersClock(t *testing.T) {
	task := &berthv1.Task{Reason: "waiting for 2 GPUs; number 3 in the queue", ExpectedStart: at(61_000)}
	expect(t, render.Outlook(task, origin.In(time.FixedZone("", 3600))), task.GetReason()+"; expected to start by 01:02")
	expect(t, render.Outlook(task, origin.Add(-time.Hour)), task.GetReason()+"; expected to start by Jan 1 00:02")
}

func TestFormatsAreDockersAndShowNoControlCharacters(t *testing.T) {
	tasks := []*berthv1.Task{{
		Id: "a1", Name: "web", CreatedAt: at(0),
		Spec:  &berthv1.TaskSpec{Labels: map[string]string{"team": "a\x1b\tb"}},
		Ports: []*berthv1.Port{{HostPort: 1, ContainerPort: 2}, {HostIp: "::1", HostPort: 3, ContainerPort: 4, Protocol: "udp"}},
	}}
	for text, want := range map[string]string{
		`{{.ID}}\t{{.Ports}}`:                  "a1\t0.0.0.0:1->2/tcp, [::1]:3->4/udp\n",
		`table {{.Names}}\t{{.Label "team"}}`:  "NAMES  TEAM\nweb    a\\x1b\\tb\n",
		`{{upper .Name}} {{json .RunningFor}}`: "WEB \"0s\"\n",
	} {
		format, err := render.ParseFormat(text)
		if err != nil {
			t.Fatal(err)
		}
		got, err := format.Tasks(tasks, origin)
		if err != nil {
			t.Fatal(err)
		}
		expect(t, got, want)
	}
}

func TestEventIsOneLine(t *testing.T) {
	expect(t, render.Event(&berthv1.WatchEventsResponse{Time: at(5), Type: "failed", Task: &berthv1.Task{
		Id: "a1", User: "ada", State: "failed", ExitCode: 3, Reason: "a\nb", ArrayId: "b2", ArrayIndex: 7, Spec: &berthv1.TaskSpec{Image: "torch"},
	}}), `2026-01-01T00:00:00.005000000Z failed   a1 (user=ada, image=torch, array=b2[7], exitCode=3) a\nb`+"\n")
}
