package slurm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

var squeueGrammar = grammar{
	operands: "[JOBS]",
	honoured: []string{"jobs? j", "user= u", "me", "name= n", "states= t", "format= o", "long l", "array r", "noheader h"},
	moot:     []string{"partition= p", "account= A", "qos= q", "all a"},
}

func squeueColumns() map[string]column[job] {
	return map[string]column[job]{
		"i": text("JOBID", job.id), "j": text("NAME", job.name), "u": text("USER", job.user), "P": constant[job]("PARTITION", partition),
		"A": text("JOBID", job.number),
		"F": text("ARRAY_JOB_ID", func(j job) uint64 { return cmp.Or(j.array, j.task).GetNumber() }),
		"K": text("ARRAY_TASK_ID", func(j job) string { return cmp.Or(strings.Trim(j.indexText(), "[]"), "N/A") }),
		"a": text("ACCOUNT", job.account),
		"t": text("ST", func(j job) string { return j.state().short }), "T": text("STATE", job.longState),
		"M": text("TIME", func(j job) string { return formatTime(j.elapsed(), true) }),
		"l": text("TIME_LIMIT", func(j job) string { return j.limit(0, true) }), "L": text("TIME_LEFT", func(j job) string { return j.limit(j.elapsed(), true) }),
		"V": text("SUBMIT_TIME", job.submitTime),
		"S": text("START_TIME", func(j job) string { return moment(cmp.Or(j.started(), j.task.GetExpectedStart())) }),
		"e": text("END_TIME", job.endTime),
		"D": text("NODES", job.nodeCount), "C": text("CPUS", job.cpus), "m": text("MIN_MEMORY", job.memory),
		"b": text("TRES_PER_NODE", func(j job) string { return fmt.Sprint("gres/gpu:", j.gpus()) }),
		"Z": text("WORK_DIR", job.workDir),
		"N": text("NODELIST", job.nodeList), "r": text("REASON", job.reason),
		"R": text("NODELIST(REASON)", func(j job) string { return cmp.Or(j.nodeList(), "("+j.reason()+")") }),
	}
}

// idsOf returns those of every --jobs, and the operands.
func idsOf(r *reader, operands []string) []string {
	for _, s := range r.settings {
		if s.name == "jobs" {
			operands = append(operands, s.value)
		}
	}
	return splitIDs(operands...)
}

func (f *front) squeue(ctx context.Context, r *reader, operands []string) error {
	states := readStates(r, "states")
	if r.err != nil {
		return r.err
	}
	jobs, missing, err := f.lookUp(ctx, idsOf(r, operands), len(states) > 0)
	if err != nil || missing != nil && len(jobs) == 0 {
		return cmp.Or(err, missing)
	}
	if jobs, err = f.unfold(ctx, keep(jobs, r)); err != nil {
		return err
	}
	if len(states) == 0 {
		states = []string{pending.long, running.long, completing.long}
	}
	if jobs = keepStates(jobs, states); r.has("array") {
		jobs = oneByOne(jobs)
	}
	format := "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
	if r.has("long") {
		format = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
	}
	return printFormat(f.stdout, cmp.Or(r.last("format").value, format), squeueColumns(), jobs, !r.has("noheader"))
}

func oneByOne(jobs []job) (each []job) {
	for _, j := range jobs {
		if j.array == nil {
			each = append(each, j)
		}
		for one := range slices.Chunk(j.indexes, 1) {
			each = append(each, job{j.task, j.array, one})
		}
	}
	return each
}
