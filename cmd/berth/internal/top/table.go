package top

import (
	"fmt"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/berth/berth/cmd/berth/internal/render"
)

const (
	gap = "  "
	// maxCellWidth holds for all but a table's last column, which runs to the screen's edge.
	maxCellWidth = 28
)

// A cell's text is plain. Every cell is escaped as it is drawn, whoever wrote it.
type cell struct {
	text  string
	style ansi.Style
}

func plain(text string) cell { return cell{text: text} }

func (c cell) draw() string {
	if len(c.style) == 0 {
		return render.Escape(c.text)
	}
	return c.style.Styled(render.Escape(c.text))
}

type table struct {
	header []string
	// spare names the columns that a narrow screen does without, the first first.
	spare []string
	// length is the number of rows, and row makes one: a queue may have thousands.
	length int
	row    func(int) []cell
	// focus is a row that must be seen, and selected says that it has the cursor.
	focus    int
	selected bool
}

// draw fits the table, with its header, into height lines.
func (t table) draw(width, height int) []string {
	if height < 1 {
		return nil
	}
	room := min(t.length, height-1)
	if room < t.length && room > 1 {
		room-- // for the count of the rest
	}
	first := max(min(t.focus-room/2, t.length-room), 0)
	rows := [][]cell{nil}
	for _, title := range t.header {
		rows[0] = append(rows[0], cell{title, bold})
	}
	for i := range room {
		rows = append(rows, t.row(first+i))
	}

	widths := t.widths(rows, width)
	var lines []string
	for i, row := range rows {
		lines = append(lines, gap+layOut(row, widths))
		if t.selected && i > 0 && first+i-1 == t.focus {
			// The mark is for terminals without styles.
			lines[i] = reverse.Styled(pad("> "+ansi.Strip(layOut(row, widths)), width))
		}
	}
	if room < t.length && len(lines) < height {
		lines = append(lines, faint.Styled(fmt.Sprintf("%s%d above, %d below", gap, first, t.length-first-room)))
	}
	return lines
}

// widths gives 0 to each column that is left out.
func (t table) widths(rows [][]cell, screen int) []int {
	widths := make([]int, len(t.header))
	total := 0
	for column := range widths {
		for _, row := range rows {
			widths[column] = max(widths[column], ansi.StringWidth(row[column].draw()))
		}
		if column < len(widths)-1 {
			widths[column] = min(widths[column], maxCellWidth)
		}
		total += len(gap) + widths[column]
	}
	for _, title := range t.spare {
		if column := slices.Index(t.header, title); total > screen {
			total, widths[column] = total-len(gap)-widths[column], 0
		}
	}
	return widths
}

func layOut(row []cell, widths []int) string {
	var cells []string
	for column, width := range widths {
		if width > 0 {
			cells = append(cells, pad(row[column].draw(), width))
		}
	}
	return strings.TrimRight(strings.Join(cells, gap), " ")
}

func pad(text string, width int) string {
	text = ansi.Truncate(text, width, "…")
	return text + strings.Repeat(" ", max(width-ansi.StringWidth(text), 0))
}

// share deals out lines one at a time, so that no table crowds out another.
func share(lines int, tables []table) []int {
	heights := make([]int, len(tables))
	for dealt := true; dealt; {
		dealt = false
		for i, t := range tables {
			if lines > 0 && heights[i] <= t.length {
				heights[i], lines, dealt = heights[i]+1, lines-1, true
			}
		}
	}
	return heights
}
