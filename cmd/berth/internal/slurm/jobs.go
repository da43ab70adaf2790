package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/containerizer/runflags"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/display"
)

// partition is the name of the only one.
const partition = "berth"

var errNoJob = errors.New("there is no such job; `sacct` lists those that berth still keeps")

// A job is a task, or some of an array's indexes.
type job struct {
	// task is the array itself, where the indexes have no task yet or have not been looked up.
	task, array *berthv1.Task
	indexes     []int
}

func hostName() string {
	name, _ := os.Hostname() // It fails only without /proc.
	return name
}

func ownName() string {
	if account, err := user.Current(); err == nil {
		return account.Username
	}
	return strconv.Itoa(os.Getuid())
}

// A jobID is 12, 12_3 or 12_[3-5,9].
type jobID struct {
	number  uint64
	indexes *berthv1.ArraySpec
}

func parseJobID(text string) (id jobID, err error) {
	number, indexes, ofArray := strings.Cut(text, "_")
	if id.number, err = strconv.ParseUint(number, 10, 64); err == nil && ofArray && indexes != "*" {
		id.indexes, err = runflags.ParseArray(strings.Trim(indexes, "[]"))
	}
	if err != nil || id.number == 0 {
		return id, fmt.Errorf("%.60q is not a job's id; write 12, 12_3 or 12_[3-5]", text)
	}
	return id, nil
}

func (id jobID) lacks(index int) bool {
	return !slices.ContainsFunc(messages.ArrayRanges(id.indexes), func(r *berthv1.IndexRange) bool {
		return index >= int(r.GetFirst()) && index <= int(r.GetLast()) && (index-int(r.GetFirst()))%max(int(r.GetStep()), 1) == 0
	})
}

// splitIDs cuts lists at the commas that are outside brackets.
func splitIDs(lists ...string) (ids []string) {
	for _, list := range lists {
		inside := false
		ids = append(ids, strings.FieldsFunc(list, func(r rune) bool {
			inside = r == '[' || inside && r != ']'
			return r == ',' && !inside || r == ' '
		})...)
	}
	return ids
}

// find reads an id among tasks, which has arrays and none of their tasks.
func find(tasks []*berthv1.Task, text string) (job, error) {
	id, err := parseJobID(text)
	if err != nil {
		return job{}, err
	}
	var found []job
	for _, task := range tasks {
		switch own, total := task.GetNumber(), uint64(task.GetArray().GetTotal()); {
		case own == id.number && id.indexes == nil:
			found = append(found, job{task: task})
		case own == 0 || total == 0 || id.number < own || id.number > own+total:
		case id.number > own && id.indexes == nil:
			found = append(found, job{task, task, indexesOf(task)[id.number-own-1:][:1]})
		case id.number == own:
			if indexes := slices.DeleteFunc(indexesOf(task), id.lacks); len(indexes) > 0 {
				found = append(found, job{task, task, indexes})
			}
		}
	}
	switch len(found) {
	case 0:
		return job{}, fmt.Errorf("job %s: %w", text, errNoJob)
	case 1:
		return found[0], nil
	}
	return job{}, fmt.Errorf("the tasks %s and %s both have the number %d, from before their nodes were one fleet; use berth's own commands", found[0].task.GetId(), found[1].task.GetId(), id.number)
}

func indexesOf(array *berthv1.Task) []int { return messages.ArrayIndexes(array.GetSpec().GetArray()) }

// references names the job's tasks for the API.
func (j job) references() (all []string) {
	if j.array == nil {
		return []string{j.task.GetId()}
	}
	for _, index := range j.indexes {
		all = append(all, fmt.Sprintf("%s[%d]", j.array.GetId(), index))
	}
	return all
}

// lookUp returns the jobs that have these ids or, with none, every one, oldest first. Ended ones are among them if all is set.
func (f *front) lookUp(ctx context.Context, ids []string, all bool) (jobs []job, missing, err error) {
	tasks, err := f.daemon.Tasks(ctx, all)
	if err != nil {
		return nil, nil, err
	}
	for _, id := range ids {
		switch found, err := find(tasks, id); {
		case errors.Is(err, errNoJob) && !all:
			return f.lookUp(ctx, ids, true)
		case errors.Is(err, errNoJob):
			missing = cmp.Or(missing, err)
		case err != nil:
			return nil, nil, err
		default:
			jobs = append(jobs, found)
		}
	}
	for _, task := range slices.Backward(tasks) {
		if len(ids) == 0 && task.GetNumber() != 0 && task.GetParent() == "" && task.GetState() != berthv1.TaskCreated {
			jobs = append(jobs, job{task: task})
		}
	}
	return jobs, missing, nil
}

// unfold replaces each array with a job for each of its tasks, and a last one for the indexes that have none.
func (f *front) unfold(ctx context.Context, jobs []job) (unfolded []job, err error) {
	for _, j := range jobs {
		if j.task.GetArray() == nil {
			unfolded = append(unfolded, j)
			continue
		}
		members, err := f.daemon.ArrayTasks(ctx, j.task.GetId(), true)
		if err != nil {
			return nil, err
		}
		byIndex, rest := map[int]*berthv1.Task{}, job{task: j.task, array: j.task}
		for _, member := range slices.Backward(members) {
			byIndex[int(member.GetArrayIndex())] = member
		}
		if j.array == nil {
			j.indexes = indexesOf(j.task)
		}
		for _, index := range j.indexes {
			if member := byIndex[index]; member != nil {
				unfolded = append(unfolded, job{member, j.task, []int{index}})
			} else {
				rest.indexes = append(rest.indexes, index)
			}
		}
		if len(rest.indexes) > 0 {
			unfolded = append(unfolded, rest)
		}
	}
	return unfolded, nil
}

func (j job) unsubmitted() bool { return j.task == j.array }

func (j job) id() string {
	if j.array == nil {
		return strconv.FormatUint(j.task.GetNumber(), 10)
	}
	return fmt.Sprintf("%d_%s", j.array.GetNumber(), j.indexText())
}

// indexText has no steps, which submitit can't read.
func (j job) indexText() string {
	if len(j.indexes) == 1 {
		return strconv.Itoa(j.indexes[0])
	}
	var runs []string
	for rest := j.indexes; len(rest) > 0; {
		length := 1
		for length < len(rest) && rest[length] == rest[0]+length {
			length++
		}
		run := strconv.Itoa(rest[0])
		if length > 1 {
			run += "-" + strconv.Itoa(rest[length-1])
		}
		runs, rest = append(runs, run), rest[length:]
	}
	return "[" + strings.Join(runs, ",") + "]"
}

func (j job) name() string {
	spec := cmp.Or(j.array, j.task).GetSpec()
	return cmp.Or(spec.GetAnnotations()[nameKey], spec.GetName(), path.Base(cmp.Or(spec.GetImage(), "berth")))
}

func (j job) user() string { return cmp.Or(j.task.GetUser(), fmt.Sprint(j.task.GetUid())) }

func (j job) belongsTo(user string) bool {
	return user == j.user() || user == fmt.Sprint(j.task.GetUid())
}

// A state is one of Slurm's, with its short form. submitit takes any but the first three for an end.
type state struct{ long, short string }

var (
	pending, running, completing = state{"PENDING", "PD"}, state{"RUNNING", "R"}, state{"COMPLETING", "CG"}
	completed, cancelled, failed = state{"COMPLETED", "CD"}, state{"CANCELLED", "CA"}, state{"FAILED", "F"}
	timedOut, outOfMemory        = state{"TIMEOUT", "TO"}, state{"OUT_OF_MEMORY", "OOM"}
)

func (j job) state() state {
	switch now := j.task.GetState(); {
	case j.unsubmitted() && !j.task.Ended():
		return pending
	case now == berthv1.TaskRunning || now == berthv1.TaskUnreachable:
		return running
	case now == berthv1.TaskStopping:
		return completing
	case !display.Exited(j.task):
		return pending
	case now == berthv1.TaskFinished:
		return completed
	case now == berthv1.TaskKilled:
		return cancelled
	case j.task.GetBreach() == berthv1.BreachTime:
		return timedOut
	case j.task.GetBreach() == berthv1.BreachMemory:
		return outOfMemory
	}
	return failed
}

// keep leaves the jobs that --user, --me and --name ask for.
func keep(jobs []job, r *reader) []job {
	users, names := r.list("user"), r.list("name")
	if r.has("me") {
		users = append(users, ownName())
	}
	return slices.DeleteFunc(jobs, func(j job) bool {
		return len(users) > 0 && !slices.ContainsFunc(users, j.belongsTo) || len(names) > 0 && !slices.Contains(names, j.name())
	})
}

// stateNames are all of Slurm's, which scripts name though no job of berth's is in most of them.
var stateNames = strings.Fields(`ALL PENDING PD RUNNING R COMPLETING CG COMPLETED CD CANCELLED CA FAILED F TIMEOUT TO OUT_OF_MEMORY OOM
	BOOT_FAIL BF CONFIGURING CF DEADLINE DL NODE_FAIL NF PREEMPTED PR REQUEUED RQ REQUEUE_FED RF REQUEUE_HOLD RH RESIZING RS
	RESV_DEL_HOLD RD REVOKED RV SIGNALING SI SPECIAL_EXIT SE STAGE_OUT SO STOPPED ST SUSPENDED S`)

func readStates(r *reader, option string) (states []string) {
	for _, given := range r.list(option) {
		name := strings.ToUpper(given)
		if !slices.Contains(stateNames, name) {
			r.refuse(option, "there is no state %.40q; use Slurm's names, such as PENDING and RUNNING", given)
		}
		states = append(states, name)
	}
	return states
}

// keepStates leaves those in one of the states, or all if there are none.
func keepStates(jobs []job, states []string) []job {
	if len(states) == 0 || slices.Contains(states, "ALL") {
		return jobs
	}
	return slices.DeleteFunc(jobs, func(j job) bool {
		return !slices.Contains(states, j.state().long) && !slices.Contains(states, j.state().short)
	})
}
