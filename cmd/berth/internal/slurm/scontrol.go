package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/messages/berthv1"
)

var scontrolGrammar = grammar{
	operands: "show hostnames [LIST] | show job [JOBS] | requeue JOBS | update JobId=JOB TimeLimit=[+]TIME",
	honoured: []string{"oneliner o"}, moot: []string{"details d", "quiet Q"},
}

func (f *front) scontrol(ctx context.Context, r *reader, words []string) error {
	// As in `show jobid=12`.
	verb, noun, operands := "", "", strings.Fields(strings.Replace(strings.Join(words, " "), "=", " ", 1))
	if len(operands) > 1 {
		verb, noun = strings.ToLower(operands[0]), strings.ToLower(operands[1])
	}
	switch {
	case verb == "show" && strings.HasPrefix(noun, "hostname"):
		return f.showHostNames(cmp.Or(strings.Join(operands[2:], ","), os.Getenv("SLURM_JOB_NODELIST")))
	case verb == "show" && strings.HasPrefix(noun, "job"):
		return f.eachJob(ctx, operands[2:], func(j job) error { return f.showJob(j, r.has("oneliner")) })
	case verb == "requeue" && len(splitIDs(words[1:]...)) > 0:
		return f.eachJob(ctx, words[1:], func(j job) error { return f.requeue(ctx, j) })
	case verb == "update" && strings.HasPrefix(noun, "job") && len(operands) == 4 && len(splitIDs(operands[2])) > 0 && strings.HasPrefix(strings.ToLower(operands[3]), "timelimit="):
		return f.eachJob(ctx, operands[2:3], func(j job) error {
			if j.unsubmitted() && !slices.Contains(splitIDs(operands[2]), fmt.Sprint(j.array.GetNumber())) {
				return fmt.Errorf("until it is queued it has its array's limit; JobId=%d changes that for every index", j.array.GetNumber())
			}
			return f.retime(ctx, j, operands[3][len("timelimit="):])
		})
	}
	return fmt.Errorf("berth lacks %.80q; it has %s", strings.Join(words, " "), scontrolGrammar.operands)
}

func (f *front) showHostNames(list string) error {
	if list == "" || strings.Contains(list, "[") {
		return errors.New("give names with commas between them, as in $SLURM_JOB_NODELIST")
	}
	_, err := fmt.Fprintln(f.stdout, strings.ReplaceAll(list, ",", "\n"))
	return err
}

func (f *front) eachJob(ctx context.Context, ids []string, do func(job) error) error {
	jobs, failure, err := f.lookUp(ctx, splitIDs(ids...), false)
	if err == nil {
		jobs, err = f.unfold(ctx, jobs)
	}
	for _, j := range jobs {
		if err := do(j); err != nil {
			failure = cmp.Or(failure, fmt.Errorf("job %s: %w", j.id(), err))
		}
	}
	return cmp.Or(err, failure)
}

func (f *front) showJob(j job, oneLine bool) error {
	first := fmt.Sprintf("JobId=%d", j.task.GetNumber())
	if j.array != nil {
		first += fmt.Sprintf(" ArrayJobId=%d ArrayTaskId=%s", j.array.GetNumber(), strings.Trim(j.indexText(), "[]"))
	}
	lines := []string{
		first + " JobName=" + j.name(),
		fmt.Sprintf("UserId=%s(%d) Partition=%s BerthTask=%s", j.user(), j.task.GetUid(), partition, j.task.GetId()),
		fmt.Sprintf("JobState=%s Reason=%s Restarts=%d ExitCode=%s", j.longState(), j.reason(), max(j.task.GetAttempt()-1, 0), j.exitCode()),
		fmt.Sprintf("RunTime=%s TimeLimit=%s", formatTime(j.elapsed(), false), j.limit(0, false)),
		fmt.Sprintf("SubmitTime=%s StartTime=%s EndTime=%s", j.submitTime(), moment(j.started()), j.endTime()),
		fmt.Sprintf("NodeList=%s NumNodes=%d NumCPUs=%d TresPerNode=gres/gpu:%d", j.nodeList(), j.nodeCount(), j.cpus(), j.gpus()),
	}
	// Scripts find their own folder by this line.
	if spec := j.task.GetSpec(); len(spec.GetCommand()) > 2 && spec.GetEnv()[batchVariable] != "" {
		script := spec.GetCommand()[2]
		if !filepath.IsAbs(script) {
			script = filepath.Join(spec.GetEnv()["SLURM_SUBMIT_DIR"], script)
		}
		lines = append(lines, "Command="+script, "WorkDir="+spec.GetWorkingDir())
	}
	if reason := j.task.GetReason(); reason != "" {
		lines = append(lines, "Comment="+reason)
	}
	for i, line := range lines {
		lines[i] = render.Escape(line)
	}
	between, end := "\n   ", "\n"
	if oneLine {
		between, end = " ", ""
	}
	_, err := fmt.Fprintln(f.stdout, strings.Join(lines, between)+end)
	return err
}

func (f *front) requeue(ctx context.Context, j job) error {
	switch {
	case j.task.GetSpec().GetAnnotations()[noRequeueKey] != "":
		return errors.New("it was submitted with --no-requeue")
	case j.state() == pending:
		return nil
	}
	return f.daemon.Requeue(ctx, j.task.GetId())
}

func (f *front) retime(ctx context.Context, j job, text string) error {
	limit, err := parseTime(strings.TrimPrefix(text, "+"))
	if err != nil {
		return fmt.Errorf("TimeLimit: %w", err)
	}
	if strings.HasPrefix(text, "+") {
		if j.task.GetSpec().GetTimeLimit() == nil {
			return errors.New("it has no time limit to add to")
		}
		limit += j.task.GetSpec().GetTimeLimit().AsDuration()
	}
	_, err = f.daemon.Update(ctx, &berthv1.UpdateTaskRequest{Task: j.task.GetId(), TimeLimit: durationpb.New(limit)})
	return err
}
