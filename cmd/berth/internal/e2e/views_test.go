package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/berth/berth/gpu/gputest"
	"github.com/berth/berth/messages/berthv1"
)

// viewsSecret is in all that a task's owner may see and a stranger may not.
const viewsSecret = "s3cret"

// A viewsScene is a node with a task that holds two GPUs, and one that waits for them.
type viewsScene struct {
	*node
	site           string
	holder, waiter *berthv1.Task
}

// The parts share a node, and each leaves it as the next expects it.
func TestViews(t *testing.T) {
	t.Parallel()
	address := freeAddresses(t, 1)[0]
	roles := filepath.Join(t.TempDir(), "roles.yaml")
	check(t, os.WriteFile(roles, []byte("roles:\n  lab: {}\n  lab/interns: {}\n"), 0o600))
	n := startOnDriver(t, gputest.New(t, "2"), "--http", address, "--jaeger-url=http://127.0.0.1:16686/ui", "--roles", roles)
	s := &viewsScene{node: n, site: "http://" + address}

	hoard := `hoard=$(head -c 8000000 /dev/zero | tr '\0' x)`
	s.holder = n.launch(steps(hoard, "echo "+viewsSecret+" line", `printf '\033]0;title\007plain\n'`, until("never")),
		"--name=holder", "--gpus=2", "--role=lab/interns", "-e", "TOKEN="+viewsSecret)
	n.awaitStdout("holder", "plain")
	s.waiter = n.awaitState(n.submit(forever, "--name=waiter", "--gpus=2", "--role=lab"), berthv1.TaskQueued)

	s.metricsDescribeTheNode(t)
	page := s.pageShowsTheNode(t)
	s.topShowsLogsAndStops(t)
	s.pageFollowsTheNode(t, page)
}

func (s *viewsScene) get(path string) (string, error) {
	response, err := (&http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}).Get(s.site + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s gave %s", path, response.Status)
	}
	return string(body), err
}

// awaitMetric waits until the series that matches a pattern has a value in a range.
func (s *viewsScene) awaitMetric(t *testing.T, series string, least, most float64) {
	t.Helper()
	line := regexp.MustCompile(`(?m)^` + series + ` (\S+)$`)
	eventually(t, func() error {
		metrics, err := s.get("/metrics")
		if err != nil {
			return err
		}
		if strings.Contains(metrics, viewsSecret) {
			t.Fatal("the metrics give away a task's secret")
		}
		found := line.FindStringSubmatch(metrics)
		if found == nil {
			return fmt.Errorf("no series matches %s", series)
		}
		if value, _ := strconv.ParseFloat(found[1], 64); value < least || value > most {
			return fmt.Errorf("want %v to %v: %s", least, most, found[0])
		}
		return nil
	})
}

func (s *viewsScene) metricsDescribeTheNode(t *testing.T) {
	health, err := s.get("/healthz")
	check(t, err)
	wantEqual(t, "health", health, "ok\n")

	holder := `\{name="holder",role="lab/interns",task="` + s.holder.GetId() + `",user="61101"\}`
	s.awaitMetric(t, `berth_gpus\{state="allocated"\}`, 2, 2)
	s.awaitMetric(t, `berth_queue_depth`, 1, 1)
	s.awaitMetric(t, `berth_queue_wait_seconds_count`, 1, 1)
	s.awaitMetric(t, `berth_step_duration_seconds_count\{outcome="ok",step="docker.start"\}`, 1, 1)
	s.awaitMetric(t, `berth_role_allocated\{resource="gpus",role="lab"\}`, 2, 2)
	s.awaitMetric(t, `berth_task_gpu_load_ratio`+holder, 0.05, 0.05)
	s.awaitMetric(t, `berth_task_cpu_seconds_total`+holder, 0.001, patience.Seconds())
	s.awaitMetric(t, `berth_task_memory_bytes`+holder, 8e6, 200e6)
}

func (s *viewsScene) pageShowsTheNode(t *testing.T) *statusTab {
	page := openStatusTab(t, s.site)
	page.awaitText("#connection", "live")
	page.awaitText("h1", "0 of 2 GPUs free")
	page.awaitText(".card", "GPU 0", "allocated", "holder", "61101", "5%", "41 °C")
	page.awaitText("#queue", "waiter", "Requested 2 gpus but only 0 available")
	page.awaitText("#roles", "lab/interns")
	page.awaitText("#timeline", "holder")
	page.wantSoundInEveryLook()

	page.click("#tasks a")
	page.awaitText("#trace", "launch", "allocate", "docker.start")
	page.await(`document.querySelector("#trace a").href`, "http://127.0.0.1:16686/ui/trace/"+s.holder.GetTraceId())
	page.wantSoundInEveryLook()

	page.click(".brand")
	page.awaitText("#queue", "waiter")
	page.awaitText("#connection", "live")
	page.await(`(window.loadedOnce = true, document.querySelector("nav a").focus(), "")`, "")
	return page
}

func (s *viewsScene) pageFollowsTheNode(t *testing.T, page *statusTab) {
	s.awaitState("waiter", berthv1.TaskRunning)
	page.awaitText(".card", "waiter")
	page.awaitText("#queue", "Nothing is waiting")
	page.awaitText("#tasks", "killed")
	page.await(`document.activeElement.textContent`, "2m")
	s.awaitMetric(t, `berth_attempts_ended_total\{state="killed"\}`, 1, 1)

	page.click("#pause")
	page.awaitText("#connection", "paused")
	page.click("#pause")
	page.awaitText("#connection", "live")
	page.wantQuietConsole()
	page.wantInlineScriptRefused()

	s.stop()
	page.awaitText("#connection", "stale since ")
	s.start()
	page.awaitText("#connection", "live")
	page.awaitText("#timeline", "holder", "waiter")
	page.await(`String(window.loadedOnce)`, "true")
}
