package web

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/display"
)

const (
	maxRows = 100
	// maxSearchBytes has room for USER/NAME.
	maxSearchBytes = 256
)

// tables are those that have pages, by their ids in the document and their names in a query.
var tables = [...]string{"arrays", "queue", "tasks", "usage", "roles"}

// A pageKey is what a visitor asks for: one task, or else the overview. It is all in the
// query, so that every link can be relative and the page works under any path of a proxy.
type pageKey struct {
	Task string
	// Window is the name of one of windows. Empty chooses one to fit.
	Window       string
	Search, User string
	// skipped is how many pages of each table come before the one that is shown.
	skipped [len(tables)]int
}

func keyOf(query url.Values) (key pageKey) {
	if task := query.Get("task"); task != "" {
		return pageKey{Task: task}
	}
	if name := query.Get("last"); slices.ContainsFunc(windows, func(w window) bool { return w.Name == name }) {
		key.Window = name
	}
	typed := func(name string) string {
		given := strings.TrimSpace(query.Get(name))
		return text(given[:min(len(given), maxSearchBytes)])
	}
	key.Search, key.User = typed("q"), typed("user")
	for i, table := range tables {
		page, _ := strconv.Atoi(query.Get(table)) // Anything else is the first.
		key.skipped[i] = max(page, 1) - 1
	}
	return key
}

// With links to the overview as it is, but for one parameter.
func (k pageKey) With(name, value string) string {
	query := url.Values{"last": {k.Window}, "q": {k.Search}, "user": {k.User}}
	for i, table := range tables {
		if k.skipped[i] > 0 {
			query.Set(table, strconv.Itoa(k.skipped[i]+1))
		}
	}
	query.Set(name, value)
	for name := range query {
		if query.Get(name) == "" {
			query.Del(name)
		}
	}
	return "?" + query.Encode()
}

// Filtered reports whether some tasks may be left out.
func (k pageKey) Filtered() bool { return k.Search != "" || k.User != "" }

// matching returns the tasks that the visitor has asked for. An array's name finds its tasks too.
func (k pageKey) matching(tasks []*berthv1.Task, names wholes) []*berthv1.Task {
	if !k.Filtered() {
		return tasks
	}
	words := strings.Fields(strings.ToLower(k.Search))
	return slices.DeleteFunc(slices.Clone(tasks), func(task *berthv1.Task) bool {
		if k.User != "" && task.GetUser() != k.User {
			return true
		}
		facts := strings.ToLower(strings.Join([]string{
			task.GetUser() + "/" + called(task, cmp.Or(task.GetName(), names[task.GetArrayId()].GetName())), task.GetId(), display.Label(task), task.GetArrayId(),
			task.GetRole(), task.GetSpec().GetImage(), task.GetNode(), task.GetState(),
		}, " "))
		return slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(facts, word) })
	})
}

// A page is the part of a table that is shown.
type page[Row any] struct {
	Rows []Row
	// From and To count from 1.
	From, To, Total int
	// These are links, and empty at that end.
	First, Previous, Next, Last string
}

// pageOf gives the last page for one past the end, since a table shrinks under its reader.
func pageOf[Row any](rows []Row, key pageKey, table string) page[Row] {
	last := max(len(rows)-1, 0) / maxRows
	shown := min(key.skipped[slices.Index(tables[:], table)], last)
	p := page[Row]{From: shown*maxRows + 1, To: min((shown+1)*maxRows, len(rows)), Total: len(rows)}
	p.Rows = rows[p.From-1 : p.To]
	link := func(skipped int) string { return key.With(table, strconv.Itoa(skipped+1)) + "#" + table }
	if shown > 0 {
		p.First, p.Previous = link(0), link(shown-1)
	}
	if shown < last {
		p.Next, p.Last = link(shown+1), link(last)
	}
	return p
}
