// Package render draws what the daemon reports, for people and as JSON. Any text
// that a user or a driver wrote goes through Escape before it is shown.
package render

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"
)

// none fills a cell that has no value, so that columns can still be counted.
const none = "-"

// Escape writes out as Go escapes all that could move the cursor, start a new
// line or reorder text.
func Escape(text string) string {
	var escaped strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			escaped.WriteRune(r)
		} else {
			quoted := strconv.QuoteToASCII(text[:size])
			escaped.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return escaped.String()
}

// shorten cuts text to at most width characters.
func shorten(text string, width int) string {
	runes := []rune(text)
	if len(runes) <= width {
		return text
	}
	return string(runes[:max(width-1, 0)]) + "…"
}

// table escapes and lines up rows of equal length.
func table(rows [][]string) string {
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Escape(cell)
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush() // a Builder cannot fail

	var trimmed strings.Builder
	for line := range strings.Lines(aligned.String()) {
		trimmed.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return trimmed.String()
}

// dropIfEmpty takes out the column with this title, unless a row has a value in it.
func dropIfEmpty(rows [][]string, title string) [][]string {
	column := slices.Index(rows[0], title)
	if !slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "" && row[column] != none }) {
		for i, row := range rows {
			rows[i] = slices.Delete(row, column, column+1)
		}
	}
	return rows
}

// Timestamp is as Docker's are: in UTC, and all of one length.
func Timestamp(at time.Time) string {
	return at.UTC().Format("2006-01-02T15:04:05.000000000Z07:00")
}
