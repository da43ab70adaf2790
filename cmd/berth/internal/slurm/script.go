package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode"

	"github.com/berth/berth/messages/typed"
)

// maxScriptBytes lets a script travel in a variable, which the kernel limits to 128 KiB.
const maxScriptBytes = 100 << 10

// readScript returns a script as a clean file would have it. With no path, it is stdin.
func readScript(path string) (script string, err error) {
	if path == "" {
		path = "stdin"
		script, err = typed.Read(path, os.Stdin, maxScriptBytes)
	} else {
		script, err = typed.ReadFile(path, maxScriptBytes)
	}
	if err == nil && len(interpreter(script)) == 0 {
		err = fmt.Errorf("%s:1: a batch script begins with its interpreter; add a first line such as #!/bin/bash", path)
	}
	return script, err
}

// interpreter returns the program of a script's first line, and its one argument if it has any.
func interpreter(script string) []string {
	first, _, _ := strings.Cut(script, "\n")
	line, found := strings.CutPrefix(first, "#!")
	words := strings.Fields(line)
	if !found {
		return nil
	} else if len(words) > 1 {
		return []string{words[0], strings.Join(words[1:], " ")}
	}
	return words
}

// directives reads the #SBATCH lines that come before the script's first command.
func directives(name, script string) (settings, error) {
	var words []word
	for i, line := range strings.Split(script, "\n") {
		if isCommand(line) {
			break
		}
		if rest, is := strings.CutPrefix(line, "#SBATCH"); is {
			place := fmt.Sprintf("%s:%d: %s", name, i+1, strings.TrimSpace(line))
			texts, err := split(rest)
			if err != nil {
				return nil, setting{place: place}.errorf("%w", err)
			}
			for _, text := range texts {
				words = append(words, word{text, place})
			}
		}
	}
	given, stray, err := sbatchGrammar.parse(words)
	if err == nil && len(stray) > 0 {
		err = setting{place: stray[0].place}.errorf("%+.60q is not an option; quote a value that has spaces, and begin a comment with #", stray[0].text)
	}
	return given, err
}

func isCommand(line string) bool {
	line = strings.TrimSpace(line)
	return line != "" && line[0] != '#'
}

// firstUnread returns the number of the first #SBATCH line that Slurm takes for a comment, or 0.
func firstUnread(script string) int {
	late := false
	for i, line := range strings.Split(script, "\n") {
		late = late || isCommand(line)
		if strings.HasPrefix(strings.TrimSpace(line), "#SBATCH") && (late || line[0] != '#') {
			return i + 1
		}
	}
	return 0
}

// split is Slurm's, and no shell's: nothing is expanded, and a # begins a comment even within a word.
func split(line string) (words []string, err error) {
	var current strings.Builder
	var quote rune
	var begun, escaped bool
	for _, r := range line + " " {
		switch {
		case escaped:
			current.WriteRune(r)
			escaped = false
		case r == '\\':
			escaped, begun = true, true
		case quote != 0 && r == quote:
			quote = 0
		case quote != 0:
			current.WriteRune(r)
		case r == '"' || r == '\'':
			quote, begun = r, true
		case r == '“' || r == '‘' || r == '„':
			return nil, errors.New("this has curly quotes, as text from a word processor may; type straight ones")
		case r != '#' && !unicode.IsSpace(r):
			current.WriteRune(r)
			begun = true
		default:
			if begun {
				words, begun = append(words, current.String()), false
				current.Reset()
			}
			if r == '#' {
				return words, nil
			}
		}
	}
	if begun {
		return nil, errors.New("a quote is left open, or the line ends in a backslash; finish each option on its own line")
	}
	return words, nil
}

// variables reads SBATCH_PARTITION and the like.
func variables() (given settings) {
	odd := map[string]string{"time": "TIMELIMIT", "array": "ARRAY_INX", "mem": "MEM_PER_NODE"}
	for _, o := range sbatchGrammar.options() {
		name := "SBATCH_" + cmp.Or(odd[o.name], strings.ToUpper(strings.ReplaceAll(o.name, "-", "_")))
		if value := os.Getenv(name); value != "" {
			given = append(given, setting{o.name, value, name + "=" + value, o.passed})
		}
	}
	return given
}
