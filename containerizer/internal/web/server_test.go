package web

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/messages/berthv1"
)

func TestUsersTextStaysText(t *testing.T) {
	t.Parallel()
	const odd = "\"><b id=odd>\r\n\u202e\x1b"
	task := func(id, state string) *berthv1.Task {
		return &berthv1.Task{
			Id: id, State: state, Name: odd, User: odd, Role: odd, Reason: odd, Gpus: []*berthv1.Gpu{{Uuid: odd}},
			Spec: &berthv1.TaskSpec{Image: odd + strings.Repeat("x", 1<<16), Gpus: &berthv1.GpuRequest{Devices: []string{odd}}},
		}
	}
	site := serve(t, &fakeNode{
		gpus:  []*berthv1.Gpu{{Uuid: odd, Model: odd, MigProfile: odd, Reason: odd, Tasks: []string{"a"}}},
		roles: []*berthv1.Role{{Name: odd + "/" + odd, Members: []string{odd}}},
		holds: []*berthv1.Hold{{Task: task("a", ""), Gpus: []string{odd}}}, usage: []*berthv1.Usage{{User: odd}},
		tasks: []*berthv1.Task{task("a", berthv1.TaskRunning), task("b", berthv1.TaskQueued)},
	})
	const escaped = "&lt;b id=odd&gt;"
	for _, page := range []string{
		await(t, site, http.StatusOK, escaped, "<rect"), await(t, site+"?task=b", http.StatusOK, escaped),
		await(t, site+"?"+url.Values{"q": {odd}, "user": {odd}}.Encode(), http.StatusOK, "Nothing that matches"),
	} {
		if strings.Contains(page, "<b id") || strings.ContainsAny(page, "\r\u202e\x1b") || len(page) > 1<<15 {
			t.Errorf("a user's text came through as it was written:\n%q", page)
		}
	}
}

func TestALongQueueHasPagesInOrder(t *testing.T) {
	t.Parallel()
	node := &fakeNode{tasks: []*berthv1.Task{{Id: "unplaced", State: berthv1.TaskQueued}}}
	for place := int32(20_000); place > 0; place-- {
		node.tasks = append(node.tasks, &berthv1.Task{Id: fmt.Sprint(place), Name: fmt.Sprintf("job-%d.", place), State: berthv1.TaskQueued, QueuePosition: place})
	}
	site := serve(t, node)
	await(t, site+"?queue=2&last=2h", http.StatusOK, "job-101.", "101–200 of 20001", `href="?last=2h&amp;queue=3#queue"`)
	await(t, site+"?queue=99999999999999999999", http.StatusOK, "unplaced", "20001–20001")
	await(t, site+"?queue=-1&q=+JOB-1999+queued", http.StatusOK, "job-1999.", "job-19999.", "<b>20001</b> queued")
	page := await(t, site, http.StatusOK, "<b>20001</b> queued", "job-100.", "1–100 of 20001")
	if strings.Count(page, ">job-") != maxRows || strings.Index(page, "job-1.") > strings.Index(page, "job-2.") {
		t.Errorf("want the first %d of the queue, in order:\n%s", maxRows, page)
	}
}

func TestAnArraysMembersAreNamedOnTheirGPUs(t *testing.T) {
	t.Parallel()
	await(t, serve(t, &fakeNode{
		gpus: []*berthv1.Gpu{{Tasks: []string{"member"}}},
		tasks: []*berthv1.Task{
			{Id: "0123456789abcdef", State: berthv1.TaskRunning, Array: &berthv1.ArrayStatus{Total: 9, Finished: 6}},
			{Id: "member", State: berthv1.TaskRunning, ArrayId: "0123456789abcdef", ArrayIndex: 7},
		},
	}), http.StatusOK, "01234567[7]", "6 of 9", "<b>1</b> running")
}

func TestArraysAndGangsGiveTheirTasksTheirNames(t *testing.T) {
	t.Parallel()
	of := func(whole string, index int32) *berthv1.Task {
		return &berthv1.Task{Id: fmt.Sprint(whole, index), User: "ada", ArrayId: whole, ArrayIndex: index, State: berthv1.TaskQueued}
	}
	node := &fakeNode{gpus: []*berthv1.Gpu{{Uuid: "X"}}, tasks: []*berthv1.Task{
		{Id: "a", Name: "sweep", State: berthv1.TaskRunning, Array: &berthv1.ArrayStatus{}}, of("a", 8), of("a", 9),
		{Id: "g", Name: "pair", User: "ada", State: berthv1.TaskFinished, Spec: &berthv1.TaskSpec{Nodes: 2}},
	}}
	for _, task := range []*berthv1.Task{of("a", 7), of("g", 1), of("removed", 3)} {
		node.holds = append(node.holds, &berthv1.Hold{Task: task, Gpus: []string{"X"}})
	}
	node.holds[2].Task.Name = "gone"
	site := serve(t, node)
	await(t, site, http.StatusOK, "<title>sweep[7], of ada", `"?task=g" tabindex="-1"><title>pair, of ada`, "<title>gone[3], of ada")
	if page := await(t, site+"?q=ada/sweep[8]", http.StatusOK, ">sweep[8]<"); strings.Contains(page, "[9]") {
		t.Errorf("the search found another of the array's tasks:\n%s", page)
	}
}

func TestThePageSaysWhichNodesStartNothing(t *testing.T) {
	t.Parallel()
	page := await(t, serve(t, &fakeNode{nodes: []*berthv1.Node{
		{Name: "a", State: berthv1.NodeUnhealthy, Reason: "the disk is full"}, {Name: "b", State: berthv1.NodeDrained}, {Name: "c", State: berthv1.NodeReady},
	}}), http.StatusOK, "Node a is unhealthy: the disk is full<", "Node b is drained<")
	if strings.Contains(page, "Node c") {
		t.Errorf("a node that is ready is a problem:\n%s", page)
	}
}

func TestATasksPageNamesItWithItsUser(t *testing.T) {
	t.Parallel()
	await(t, serve(t, &fakeNode{tasks: []*berthv1.Task{{Id: "a", User: "bob", Name: "train"}}})+"?task=a", http.StatusOK, "<h1>bob/train ")
}

func TestEachLaunchAndDestroyHasItsOwnAxisAndAllOneClock(t *testing.T) {
	t.Parallel()
	span := func(name, parent string, from, to int64) *berthv1.Span {
		return &berthv1.Span{Name: name, Id: name, ParentId: parent, Start: timestamppb.New(time.Unix(from, 0)), End: timestamppb.New(time.Unix(to, 0))}
	}
	site := serve(t, &fakeNode{tasks: []*berthv1.Task{{Id: "a"}}, spans: []*berthv1.Span{
		span("launch", "", 0, 4), span("pull", "launch", 1, 2), span("destroy", "launch", 90000, 90002), span("deallocate", "destroy", 90001, 90002),
	}})
	await(t, site+"?task=a", http.StatusOK, `x="25.00%" width="25.00%"`, `x="50.00%" width="50.00%"`, ">1d01h<",
		`href="http://jaeger.test/ui/trace/4bf92f3577b34da6a3ce929d0e0e4736"`)
	await(t, site+"?task=b", http.StatusNotFound, "No such task")
}

func TestOnlyReadingIsServed(t *testing.T) {
	t.Parallel()
	site := serve(t, &fakeNode{})
	for _, path := range []string{"/", "/live", "/metrics", "/healthz", "/assets/live.js"} {
		if status, _ := fetch(t, http.MethodPost, site+path); status != http.StatusMethodNotAllowed {
			t.Errorf("POST %s gave %d", path, status)
		}
	}
	for _, path := range []string{"/assets/", "/templates/page.html", "/berth.v1.BerthService/ListTasks"} {
		await(t, site+path, http.StatusNotFound)
	}
}

func TestHealthFollowsTheNode(t *testing.T) {
	t.Parallel()
	node := &fakeNode{failure: errors.New("private words")}
	site := serve(t, node)
	for _, path := range []string{"/healthz", "/", "/?task=a"} {
		if body := await(t, site+path, http.StatusServiceUnavailable, "not answering"); strings.Contains(body, "private words") {
			t.Errorf("%s gives away the daemon's error", path)
		}
	}
	unlock := node.lock()
	node.failure = nil
	unlock()
	await(t, site+"/healthz", http.StatusOK, "ok")
}

func TestStreamsAreLimitedAndShareTheNodesAnswers(t *testing.T) {
	t.Parallel()
	node := &fakeNode{}
	site := serve(t, node)
	began := time.Now()
	open := func() *http.Response {
		response, err := http.Get(site + "/live")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { response.Body.Close() })
		return response
	}
	var last *http.Response
	for i := range maxStreams {
		if last = open(); last.StatusCode != http.StatusOK {
			t.Fatalf("stream %d got %s", i, last.Status)
		}
	}
	await(t, site+"/live", http.StatusServiceUnavailable, "try again later")
	await(t, site+"/healthz", http.StatusOK)

	unlock := node.lock()
	if most := 1 + int(time.Since(began)/frameLife); node.listings > most {
		t.Errorf("the node was asked %d times, want at most %d", node.listings, most)
	}
	unlock()

	last.Body.Close()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if status, _ := fetch(t, http.MethodHead, site+"/live"); status == http.StatusOK {
			break
		} else if time.Now().After(deadline) {
			t.Fatal("a visitor left, and kept their place")
		}
	}
}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	t.Parallel()
	taken := strings.TrimPrefix(serve(t, &fakeNode{}), "http://")
	for _, bad := range []struct{ addr, jaeger, want string }{
		{taken, "", "--http"},
		{"9450", "", "--http"},
		{"127.0.0.1:0", "jaeger.test:16686", "--jaeger-url"},
		{"127.0.0.1:0", "javascript://jaeger.test", "--jaeger-url"},
		{"127.0.0.1:0", "http://me:secret@jaeger.test", "password"},
	} {
		config := configFor(&fakeNode{t: t})
		config.Addr, config.JaegerURL = bad.addr, bad.jaeger
		if _, err := Listen(config); err == nil || !strings.Contains(err.Error(), bad.want) {
			t.Errorf("%+v gave %v", bad, err)
		}
	}
}

func TestUseIsSummedOverAUsersRoles(t *testing.T) {
	rows := userRows([]*berthv1.Usage{
		{User: "a", Uid: 1, GpuHoursHeld: 1}, {User: "b", Uid: 2, GpuHoursHeld: 1}, {User: "b", Uid: 2, GpuHoursHeld: 2, GpuHoursUsed: 1, GpuHoursMeasured: 2},
	})
	if want := []userRow{{"b", 3, 1, 2, 0.75}, {"a", 1, 0, 0, 0.25}}; !slices.Equal(rows, want) {
		t.Errorf("got %v, want %v", rows, want)
	}
}
