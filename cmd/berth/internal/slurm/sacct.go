package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/cmd/berth/internal/render"
)

var sacctGrammar = grammar{
	honoured: []string{
		"jobs= j", "user= u", "allusers a", "name=", "state= s", "starttime= S", "format= o", "brief b", "parsable p", "parsable2 P", "noheader n",
	},
	// There are no rows for steps.
	moot: []string{"allocations X", "partition= r", "accounts= A", "clusters= M"},
}

func sacctColumns() []column[job] {
	tres := func(j job) string {
		return fmt.Sprintf("cpu=%d,gres/gpu=%d,mem=%s,node=%d", j.cpus(), j.gpus()*j.nodeCount(), j.memory(), j.nodeCount())
	}
	return []column[job]{
		text("JobID", job.id), text("JobIDRaw", job.number), text("JobName", job.name), text("User", job.user),
		constant[job]("Partition", partition), text("Account", job.account),
		text("State", job.longState), text("ExitCode", job.exitCode), text("Reason", job.reason),
		text("NodeList", func(j job) string { return cmp.Or(j.nodeList(), "None assigned") }), text("NNodes", job.nodeCount),
		text("AllocCPUS", job.cpus), text("NCPUS", job.cpus), text("ReqMem", job.memory), text("AllocTRES", tres), text("ReqTRES", tres),
		text("Submit", job.submitTime), text("Start", func(j job) string { return moment(j.started()) }),
		text("End", func(j job) string { return moment(j.task.GetEndedAt()) }), text("Timelimit", func(j job) string { return j.limit(0, false) }),
		text("Elapsed", func(j job) string { return formatTime(j.elapsed(), false) }), text("ElapsedRaw", func(j job) int { return int(j.elapsed().Seconds()) }),
		text("WorkDir", job.workDir),
		constant[job]("MaxRSS", ""), // As in Slurm, only a step's row would have it.
	}
}

func (f *front) sacct(ctx context.Context, r *reader, operands []string) error {
	if len(operands) > 0 {
		return fmt.Errorf("%.60q is not an option; name jobs with -j", operands[0])
	}
	ids, since, states := idsOf(r, nil), read(r, "starttime", parseMoment), readStates(r, "state")
	if len(ids) == 0 && since.IsZero() {
		since, _ = parseMoment("today")
	}
	if len(ids) == 0 && !r.has("user", "allusers") && os.Getuid() != 0 {
		r.settings = append(r.settings, setting{name: "me"})
	}
	if r.err != nil {
		return r.err
	}
	jobs, _, err := f.lookUp(ctx, ids, true)
	if err != nil {
		return err
	}
	jobs = slices.DeleteFunc(keep(jobs, r), func(j job) bool { return j.task.Ended() && j.task.GetEndedAt().AsTime().Before(since) })
	if jobs, err = f.unfold(ctx, jobs); err != nil {
		return err
	}
	return printAccounts(f.stdout, keepStates(jobs, states), r)
}

func parseMoment(text string) (time.Time, error) {
	if text == "today" || text == "midnight" {
		text = time.Now().Format(time.DateOnly)
	}
	if back, relative := strings.CutPrefix(text, "now-"); relative {
		name := strings.TrimLeft(back, "0123456789")
		count, err := strconv.ParseUint(strings.TrimSuffix(back, name), 10, 14)
		if unit := map[string]time.Duration{"minute": time.Minute, "hour": time.Hour, "day": day, "week": 7 * day}[strings.TrimSuffix(name, "s")]; err == nil && unit > 0 {
			return time.Now().Add(-time.Duration(count) * unit), nil
		}
	}
	for _, layout := range []string{time.DateOnly, "2006-01-02T15:04", momentLayout} {
		if at, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return at, nil
		}
	}
	return time.Time{}, errors.New("write YYYY-MM-DD[THH:MM[:SS]], today, or now-3days")
}

func printAccounts(out io.Writer, jobs []job, r *reader) error {
	fields, known, parsable := r.list("format"), sacctColumns(), r.last("parsable", "parsable2").name
	var titles []string
	for _, c := range known {
		titles = append(titles, c.title)
	}
	switch {
	case len(fields) == 0 && r.has("brief"):
		fields = []string{"JobID", "State", "ExitCode"}
	case len(fields) == 0:
		fields = []string{"JobID", "JobName", "Partition", "Account", "AllocCPUS", "State", "ExitCode"}
	case slices.ContainsFunc(fields, regexp.MustCompile(`(?i)^ *ALL(%|$)`).MatchString):
		fields = titles
	}
	rows := make([][]string, 2+len(jobs)) // The titles, a rule, and the jobs.
	for _, field := range fields {
		name, size, _ := strings.Cut(strings.TrimSpace(field), "%")
		at := slices.IndexFunc(known, func(c column[job]) bool { return strings.HasPrefix(strings.ToLower(c.title), strings.ToLower(name)) })
		if at < 0 {
			return r.last("format").errorf("berth lacks the field %.40s; it has %s", name, strings.Join(titles, ", "))
		}
		cells := []string{known[at].title, ""}
		for _, j := range jobs {
			cells = append(cells, strings.ReplaceAll(render.Escape(known[at].value(j)), "|", `\x7c`))
		}
		// A column grows to fit, so no id is cut short.
		width, _ := strconv.Atoi(strings.TrimPrefix(size, "-"))
		width = max(min(width, 1000), 10, len(slices.MaxFunc(cells, func(a, b string) int { return len(a) - len(b) })))
		cells[1] = strings.Repeat("-", width)
		for i, cell := range cells {
			if parsable == "" {
				cell = fmt.Sprintf("%*s", width, cell)
			}
			rows[i] = append(rows[i], cell)
		}
	}
	var listing strings.Builder
	for i, row := range rows {
		switch {
		case i < 2 && r.has("noheader"), i == 1 && parsable != "":
		case parsable == "":
			fmt.Fprintln(&listing, strings.Join(row, " "))
		case parsable == "parsable":
			fmt.Fprintln(&listing, strings.Join(row, "|")+"|")
		default:
			fmt.Fprintln(&listing, strings.Join(row, "|"))
		}
	}
	_, err := io.WriteString(out, listing.String())
	return err
}
