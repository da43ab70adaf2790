package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/gpu/gputest"
	"github.com/berth/berth/messages/berthv1"
)

// A crowdedScene is a node with all that can be on one, as a browser and a Prometheus see it.
type crowdedScene struct {
	viewsScene
	driver  *gputest.Driver
	page    *statusTab
	metrics *prometheus
}

// The parts share a node, and each leaves it as the next expects it.
func TestThePageAndTheMetricsStayTrue(t *testing.T) {
	t.Parallel()
	address, driver := freeAddresses(t, 1)[0], gputest.New(t, "6")
	n := nodeOnDriver(t, driver, "--http", address)
	n.useRoles("lab: {weight: 2.5, guarantee: {cpus: 0.5}, limit: {gpus: 5, mem: 64g}, max-time: 2d, members: [61101, 61102]}", "lab/interns: {}")
	n.start()
	n.awaitDriver("")
	s := &crowdedScene{viewsScene{node: n, site: "http://" + address}, driver, openStatusTab(t, "http://"+address+"?last=20m"), startPrometheus(t, address)}

	n.launch(until("gate"), "--name=gate")
	n.submit(forever, "--name=follower", "--after=gate", "--gpus=device=0")
	s.timelineOutlastsTheDaemon(t)
	s.cardsShowHoldersAndFaults()
	s.metricsCountWhatTheySay(t)
	s.aLongQueueCanBeSearched(t)
	s.rolesAreAsTheCommandShowsThem(t)
	s.page.wantSoundInEveryLook()
	s.silenceShows()
}

// bars is the timeline's, a line for each GPU that has any.
const bars = `[...document.querySelectorAll(".tracks dd")].map((row) => [...row.querySelectorAll("title")].map((e) => e.textContent).join("; ")).join("\n").trim()`

func (s *crowdedScene) timelineOutlastsTheDaemon(t *testing.T) {
	s.launch(until("resized"), "--name=resized", "--gpus=1")
	for _, gpus := range []string{"2", "1", "2"} {
		s.must("update", "--gpus", gpus, "resized")
	}
	s.touch("resized")
	s.awaitEnd("resized", berthv1.TaskFinished, 0)
	s.must("rm", "resized")
	s.run("exit 1", "--name=twice", "--gpus=device=2", "--restart=on-failure:1").wantCode(1)
	s.must("run", "--no-image", "--name=bare", "true")

	s.page.awaitText("#tasks", "failed (1)", "finished no image", "peak ", "CPU ")
	s.page.await(bars+`.replaceAll(/, of 61101, for \w+/g, "")`, "resized\nresized; resized\ntwice; twice")
	before, err := s.page.evaluate(bars)
	check(t, err)
	s.page.do(chromedp.Navigate("about:blank")) // The console would have the lost connection.
	s.crash()
	s.start()
	s.page.do(chromedp.Navigate(s.site + "?last=20m"))
	s.page.await(bars, before)
	s.page.awaitText("#usage tbody", "61101", "100%")
}

// hidden lists what matches a selector and is not all in sight within its card or panel.
func hidden(selector string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%q)].filter((e) => {
		const own = e.getBoundingClientRect(), box = e.closest(".card, .panel").getBoundingClientRect();
		return own.width == 0 || own.right > box.right || e.scrollWidth > e.clientWidth + 1;
	}).map((e) => e.textContent).join()`, selector)
}

func (s *crowdedScene) cardsShowHoldersAndFaults() {
	gpus := s.driver.GPUs()
	outsider := startProcess(s.t, exec.Command("sleep", "100000")).cmd.Process.Pid
	s.driver.SetProcesses(gpus[4].UUID, gputest.Process{PID: outsider, MemoryBytes: 3 << 30})
	s.driver.RaiseXid(gpus[5].UUID, 79)
	s.driver.SetLoad(gpus[0].UUID, 87)
	s.driver.SetLoad(gpus[3].UUID, 0)
	s.awaitGPU(gpus[4].UUID, berthv1.GpuBusy, "")
	s.awaitGPU(gpus[5].UUID, berthv1.GpuUnhealthy, "")

	s.launch(forever, "--name="+strings.Repeat("a-long-name-", 10), "--gpus=device=0", "--role=lab/interns", "--time-limit=1h", "--cpus=0.25", "--memory=1g")
	s.launch(forever, "--name="+strings.Repeat("quarter", 15), "--gpu-share=0.25")
	s.as(bob).launch(forever, "--name=half", "--gpu-share=0.5")
	s.launch(`case $BERTH_ARRAY_INDEX in 0|1) ;; 2) exit 1;; *) `+forever+`;; esac`, "--name=sweep", "--gpus=device=2", "--array=0-7%1")
	s.launch("trap '' TERM; "+forever, "--name=stubborn", "--gpus=device=3", "--stop-timeout=3600")

	s.page.awaitText(".card:nth-child(1)", "a-long-name", "61101", "87%", "°C", " W")
	s.page.awaitText(".card:nth-child(2)", "quarter", "25%", "half", "61102", "50%", "25% free")
	s.page.awaitText(".card:nth-child(3)", "sweep[3]")
	s.page.awaitText(".card:nth-child(5)", "busy", fmt.Sprint("pid ", outsider), "3 / ")
	s.page.awaitText(".card:nth-child(6)", "unhealthy", "Xid 79")
	s.page.awaitText("#arrays", "sweep", "2 of 8 finished, 1 failed, 1 running")
	s.page.await(`[...document.querySelectorAll("#arrays rect")].map((e) => e.getAttribute("width")).join()`, "25.00%,12.50%,12.50%")
	s.page.inEveryLook(func() { s.page.await(hidden(".holder .quiet, .holder b, #arrays .tally"), "") })
}

func (s *crowdedScene) metricsCountWhatTheySay(t *testing.T) {
	s.metrics.await(`ALERTS{alertname="BerthGPUUnhealthy", alertstate="firing"}`)
	s.metrics.await(`ALERTS{alertname="BerthGPUBusy", alertstate="pending"}`)
	s.metrics.await(`ALERTS{alertname="BerthTaskIdle", name="stubborn"}`)

	s.must("stop", "sweep")
	stop := s.background("stop", "stubborn")
	s.metrics.await(`berth_task_gpus{name="stubborn"} == 1 and on () berth_tasks{state="stopping"} == 1 and on () berth_tasks{state="running"} == 4`)
	// Those are the array's four tasks, in a scrape from after its own end.
	wantEqual(t, "attempts that have ended", s.metrics.await(`sum(berth_attempts_ended_total)`), 4)
	wantEqual(t, "the longest wait, with only --after", s.metrics.await(`berth_queue_oldest_seconds`), 0)
	s.must("kill", "stubborn")
	stop.wait().wantCode(0)

	opened := time.Now()
	s.touch("gate")
	if waited := s.metrics.await(`berth_queue_oldest_seconds > 0`); waited > time.Since(opened).Seconds() {
		t.Errorf("a task has waited %g s, and was queued at most %s ago", waited, time.Since(opened))
	}
	s.must("rm", "-f", "follower")
	scrape, err := s.get("/metrics")
	check(t, err)
	wantSoundMetrics(t, scrape)
}

func (s *crowdedScene) aLongQueueCanBeSearched(t *testing.T) {
	const queued = 105
	for i := range queued {
		spec := s.spec(forever, 0)
		spec.Name, spec.Gpus.Devices, spec.TimeLimit = fmt.Sprintf("job-%03d", i), []string{"0"}, durationpb.New(time.Minute)
		owner := s.node
		if i == queued-1 {
			owner = s.as(bob)
		}
		_, err := owner.api.Launch(s.context(), spec)
		check(t, err)
	}
	const names = `[...document.querySelectorAll("#queue .task")].map((e) => e.textContent).join()`
	s.page.awaitText("#queue .pages", "1–100 of 105")
	s.page.awaitText("#queue tbody tr", "job-000", "not available")
	s.page.await(`String(/^\d+[mh]\d\d[sm]$/.test(document.querySelector("#queue .start").textContent))`, "true")
	s.page.inEveryLook(func() { s.page.await(hidden("#queue td:is(.place, .owner, .start, .prose)"), "") })
	s.page.click(`#queue [rel="next"]`)
	s.page.awaitText("#queue .pages", "101–105 of 105")

	// What is being typed outlasts the frames that come meanwhile.
	s.page.do(chromedp.SendKeys(chromedp.CSS(`[name="q"]`), "JOB-04"))
	s.must("rm", "-f", "job-000")
	s.page.awaitText("h1", "104 queued")
	s.page.do(chromedp.SendKeys(chromedp.CSS(`[name="q"]`), "2\r"))
	s.page.await(names, "job-042")
	s.page.click("#search a")
	s.page.awaitText("#queue .pages", "1–100")
	s.page.do(chromedp.SendKeys(chromedp.CSS(`[name="user"]`), "61102\r"))
	s.page.await(names, "job-104")
	s.page.awaitText("#tasks", "half")

	// The command's first screen and the rest make one table.
	var printed []string
	for line := range strings.Lines(s.must("ps")) {
		printed = append(printed, strings.Fields(line)[0])
	}
	wantEqual(t, "the rows of ps", printed, strings.Fields("ID "+s.must("ps", "-q")))
}

func (s *crowdedScene) rolesAreAsTheCommandShowsThem(t *testing.T) {
	shown := []string{"2.5", "gpus:1", "cpus:0.25", "mem:1GiB", "cpus:0.5", "gpus:5", "mem:64GiB", "max 2d", "61102"}
	wantContains(t, "berth roles", s.must("roles"), shown...)
	s.page.awaitText("#roles", shown...)
	s.page.inEveryLook(func() { s.page.await(hidden("#roles td:not(:empty)"), "") })
	check(t, os.WriteFile(s.rolesFile(), []byte("roles:\n  lab: {wieght: 3}\n"), 0o600))
	s.page.awaitText("#roles .problem", "last good roles file", "wieght")
}

// A daemon that is frozen closes no connection, just as a cut network does not.
func (s *crowdedScene) silenceShows() {
	s.page.do(chromedp.Navigate(s.site + "?task=61101/bare"))
	s.page.awaitText("#facts", "runs on the node itself", "Peak memory", "CPU time")
	s.page.wantSoundInEveryLook()
	s.page.awaitText("#connection", "live")
	s.daemon.signal(syscall.SIGSTOP)
	defer s.daemon.signal(syscall.SIGCONT)
	s.page.awaitText("#connection", "stale since ")
	s.daemon.signal(syscall.SIGCONT)
	s.page.awaitText("#connection", "live")
}
