package slurm

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/cmd/berth/internal/render"
)

const momentLayout = "2006-01-02T15:04:05"

func moment(at *timestamppb.Timestamp) string {
	if at == nil {
		return "Unknown"
	}
	return at.AsTime().Local().Format(momentLayout)
}

func (j job) started() *timestamppb.Timestamp {
	if j.unsubmitted() {
		return nil
	}
	return j.task.GetStartedAt()
}

func (j job) number() uint64     { return j.task.GetNumber() }
func (j job) account() string    { return j.task.GetRole() }
func (j job) workDir() string    { return j.task.GetSpec().GetWorkingDir() }
func (j job) longState() string  { return j.state().long }
func (j job) submitTime() string { return moment(j.task.GetCreatedAt()) }

// endTime is the deadline of a job that has not ended.
func (j job) endTime() string { return moment(cmp.Or(j.task.GetEndedAt(), j.task.GetDeadline())) }

func (j job) elapsed() time.Duration {
	if j.started() == nil {
		return 0
	}
	return cmp.Or(j.task.GetEndedAt(), timestamppb.Now()).AsTime().Sub(j.started().AsTime())
}

// limit is the time limit less spent.
func (j job) limit(spent time.Duration, brief bool) string {
	if limit := j.task.GetSpec().GetTimeLimit(); limit != nil {
		return formatTime(limit.AsDuration()-spent, brief)
	}
	return "UNLIMITED"
}

func (j job) nodeList() string {
	if j.started() == nil {
		return ""
	}
	return cmp.Or(j.task.GetNode(), hostName())
}

func (j job) nodeCount() int { return max(int(j.task.GetSpec().GetNodes()), 1) }

func (j job) cpus() int { return max(int(j.task.GetSpec().GetCpus()), 1) * j.nodeCount() }

func (j job) gpus() int {
	return max(len(j.task.GetGpus())/j.nodeCount(), int(j.task.GetSpec().GetGpus().GetCount()))
}

func (j job) memory() string { return fmt.Sprint(j.task.GetSpec().GetMemoryBytes()>>20, "M") }

func (j job) exitCode() string {
	if signal := j.task.GetSignal(); signal != 0 {
		return fmt.Sprint("0:", signal)
	}
	return fmt.Sprint(j.task.GetExitCode(), ":0")
}

func (j job) reason() string {
	switch place := j.task.GetQueuePosition(); {
	case j.state() != pending:
		return "None"
	case place == 0 && len(j.task.GetSpec().GetAfter()) > 0 && j.task.GetStartedAt() == nil:
		return "Dependency"
	case j.unsubmitted():
		return "JobArrayTaskLimit"
	case place > 1:
		return "Priority"
	}
	return "Resources"
}

// A column is one field of a listing.
type column[T any] struct {
	title string
	value func(T) string
}

func text[T, V any](title string, value func(T) V) column[T] {
	return column[T]{title, func(row T) string { return fmt.Sprint(value(row)) }}
}

func constant[T any](title, value string) column[T] {
	return column[T]{title, func(T) string { return value }}
}

// printFormat writes rows by a format such as "%.18i %j", in which a dot aligns to the right.
func printFormat[T any](out io.Writer, format string, columns map[string]column[T], rows []T, header bool) error {
	field := regexp.MustCompile(`%(\.?)(\d{0,3})(.)`)
	for _, match := range field.FindAllStringSubmatch(format, -1) {
		if _, has := columns[match[3]]; !has && match[3] != "%" {
			return fmt.Errorf("berth lacks the field %s; it has %%%s", match[0], strings.Join(slices.Sorted(maps.Keys(columns)), " %"))
		}
	}
	var listing strings.Builder
	line := func(cell func(column[T]) string) {
		fmt.Fprintln(&listing, field.ReplaceAllStringFunc(format, func(typed string) string {
			match := field.FindStringSubmatch(typed)
			if match[3] == "%" {
				return "%"
			}
			value := render.Escape(cell(columns[match[3]]))
			width, _ := strconv.Atoi(match[2])
			switch {
			case width == 0:
				return value
			case match[1] == "":
				return fmt.Sprintf("%-*.*s", width, width, value)
			}
			return fmt.Sprintf("%*.*s", width, width, value)
		}))
	}
	if header {
		line(func(c column[T]) string { return c.title })
	}
	for _, row := range rows {
		line(func(c column[T]) string { return c.value(row) })
	}
	_, err := io.WriteString(out, listing.String())
	return err
}
