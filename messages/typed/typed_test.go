package typed_test

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/berth/berth/messages/typed"
)

func TestEveryWayOfSavingTextReadsTheSame(t *testing.T) {
	const clean = "# café 🙂\na: 1\n"
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	saved := map[string]string{
		"bom": "\ufeff" + clean, "crlf": windows, "cr": strings.ReplaceAll(clean, "\n", "\r"),
		"joined": "\ufeff# café 🙂\n\ufeffa: 1\n", "mixed": "# café 🙂\ra: 1\n", "converted twice": strings.ReplaceAll(clean, "\n", "\r\r\n"),
	}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		saved[fmt.Sprint("utf-16", order)], _ = unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(windows)
	}
	for form, raw := range saved {
		if text, err := typed.Read("f", strings.NewReader(raw), 100); text != clean || err != nil {
			t.Errorf("%s: got %q, %v", form, text, err)
		}
	}
}

func TestACarriageReturnWithinALineStays(t *testing.T) {
	const script = "#!/bin/sh\ntr -d '\r' <in >out\n"
	if text, err := typed.Read("f", strings.NewReader(script), 100); text != script || err != nil {
		t.Errorf("got %q, %v", text, err)
	}
}

func TestWhatIsNotTextIsRefused(t *testing.T) {
	for raw, want := range map[string]string{
		"a: 1\nb: caf\xe9\n":     "f:2: this is not UTF-8",
		"\x7fELF\x00\x00":        "f:1: this is not UTF-8",
		"a\x00:\x00":             "f:1: this is not UTF-8", // UTF-16 with no mark
		strings.Repeat("x", 101): "f is larger than 100B",
	} {
		if _, err := typed.Read("f", strings.NewReader(raw), 100); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", raw, err, want)
		}
	}
}

func check[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		if got, err := parse(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range bad {
		if got, err := parse(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func TestValuesAreReadAsPeopleMeanThem(t *testing.T) {
	check(t, typed.Number, map[string]float64{"2": 2, "0.5": 0.5, "010": 10, "1e3": 1000, "-1": -1},
		"", "1,5", "0x10", "NaN", "inf", "1_000", "1e999")
	check(t, typed.Size, map[string]int64{"8g": 8 << 30, "8GiB": 8 << 30, "8 GB": 8 << 30, "8Gi": 8 << 30, "1.5k": 1536, "7": 7, "7b": 7},
		"", "g", "-1g", "1,5g", "1 5g", "8x", "8ib", "99999p")
	check(t, typed.Duration, map[string]time.Duration{
		"90s": 90 * time.Second, "1h 30m": 90 * time.Minute, "2d12h": 60 * time.Hour, "0.5d": 12 * time.Hour, "4H": 4 * time.Hour, "0": 0,
	}, "", "30", "d", "-1h", "1d-1h", "1d5", "1 2h", "4:00:00", "999999d")
	check(t, typed.Bool, map[string]bool{"true": true, "Yes": true, "OFF": false}, "", "maybe")
}

func TestDurationsAreWrittenWithoutZeroParts(t *testing.T) {
	for _, text := range []string{"0s", "1.5s", "12h", "1d30m", "2d1h1m1s"} {
		if duration, _ := typed.Duration(text); typed.FormatDuration(duration) != text {
			t.Errorf("%s is written as %s", text, typed.FormatDuration(duration))
		}
	}
}

func TestSuggestionsAreNearOrListTheChoices(t *testing.T) {
	for word, want := range map[string]string{
		"gpu": `did you mean "gpus"?`, "MaxTme": `did you mean "max-time"?`, "memory": `did you mean "mem"?`,
		"colour": "the choices are cpus, gpus, mem, max-time",
	} {
		if got := typed.Suggest(word, []string{"cpus", "gpus", "mem", "max-time"}); got != want {
			t.Errorf("%s: got %s, want %s", word, got, want)
		}
	}
}

func outline(nodes []typed.Node) string {
	var parts []string
	for _, n := range nodes {
		part := n.Key + "=" + n.Text
		if n.Kind == typed.Map || n.Kind == typed.List {
			part += "(" + outline(n.Children) + ")"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, " ")
}

var documents = map[string]string{
	"a: 1.10\nb: 007\nc: True\nd: '2'\ne: 0x1F\nf: ~\ng:\n":      "=(a=1.10 b=007 c=True d=2 e=0x1F f=~ g=)",
	"{\n\t\"a\": [1, \"\\ud83d\\ude42\\/\"],\n\t\"b\":2\n}":      "=(a=(a=1 a=🙂/) b=2)",
	"a: &base {x: 1, y: 2}\nb:\n  y: 3\n  <<: *base\nc: *base\n": "=(a=(x=1 y=2) b=(y=3 x=1) c=(x=1 y=2))",
	"---\na: 1\n---\n# nothing\n---\nb: 2\n...\n":                "=(a=1) =(b=2)",
	"a: | # note\n  “x”\u00a0#y\nb: \"\u00a0\" # \u00a0\n":       "=(a=“x”\u00a0#y\n b=\u00a0)",
	"%YAML 1.2\n---\na: !!str 1\n":                               "=(a=1)",
	"{a: busybox:1.36, b: [x:y, /a:/b:ro], c: http://h:80/}":     "=(a=busybox:1.36 b=(b=x:y b=/a:/b:ro) c=http://h:80/)",
	"a: x # note\nb:\t2\t\nc: one\ttwo\n":                        "=(a=x b=2 c=one\ttwo)",
	"a: 1 \nb: x#y  \nc: 'it''s'\n":                              "=(a=1 b=x#y c=it's)",
	`{"a": "http://h/*x*/", "b": "\" // c"}`:                     `=(a=http://h/*x*/ b=" // c)`,
	"# only a comment\n":                                         "",
}

func TestDocumentsKeepWhatWasTyped(t *testing.T) {
	for text, want := range documents {
		if nodes, err := typed.Parse("f", text); outline(nodes) != want || err != nil {
			t.Errorf("%q: got %q, %v; want %q", text, outline(nodes), err, want)
		}
	}
}

func aliasBomb() string {
	var text strings.Builder
	text.WriteString("a0: &a0 x\n")
	for i := range 12 {
		fmt.Fprintf(&text, "a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9)+"x")
	}
	return text.String()
}

var mistakes = map[string]string{
	"gpus: 1\ngpu: 2\n":                               `f:2: there is no setting "gpu": did you mean "gpus"?`,
	"gpus: 1\n\ngpus: 2\n":                            "f:3: gpus is already set at f:1",
	"max_time: 1\nmaxTime: 2\n":                       "f:2: max-time is already set at f:1",
	"gpus:2\n":                                        "with a space after the colon",
	"\ngpus: two\n":                                   `f:2: gpus: "two" is not a number`,
	"gpus:\nmax-time: 1\n":                            "f:1: gpus has no value",
	"{gpus:2}":                                        `f:1: there is no setting "gpus:2": did you mean "gpus: 2"?`,
	"a: 1\nb: {c: 1\nd: 2\ne: 3\n":                    "f:2: this is not YAML",
	"a: 1\nb 2\nd: 2\n":                               "f:2: this is not YAML",
	"a:\n  b: 1\n  c: 2\n d: 3\n":                     "f:4: this is not YAML",
	"a: 1\nb: \x1b\nc: 1\n":                           "f:2: this is not YAML",
	"a: &a [*a]":                                      "f:1: ",
	"```yaml\ngpus: 1\n```\n":                         "remove the lines of backquotes",
	"// a note\n{\"gpus\": 1}\n":                      "begin comments with #",
	"{\n\"gpus\": 1, // one\n\"max-time\": 2,\n}":     "f:2: JSON has no // or /* */ comments: remove",
	"{\"gpus\": [\"//\",\n// b\n\"c\"]}":              "f:2: JSON has no //",
	"{\"gpus\": 1 /* a\n\"b\" */}":                    "f:1: JSON has no //",
	"gpus: 1\n// max-time: 2\n":                       "f:2: there is no setting \"// max-time\": begin comments with #",
	"gpus: [1]\n":                                     "f:1: gpus needs a single value",
	"gpus: 1\nmax-time:\u00a02\n":                     "f:2: this has a no-break space",
	"gpus: “1”\n":                                     "f:1: this has curly quotes",
	"gpus:\n\tx: 1\n":                                 "indent with spaces",
	"gpus: [@lab]\n":                                  "put the value in quotes",
	"gpus: *x\n":                                      "put the value in quotes",
	"gpus: !x y\n":                                    "for a tag",
	"gpus: 1\nmax-time: \"2\n":                        "f:2: this is not YAML",
	strings.Repeat("[", 40) + strings.Repeat("]", 40): "nested more than 32 deep",
	strings.Repeat("- ", 40):                          "nested more than 32 deep",
	strings.Repeat("[", 100_000):                      "f:1: this is not YAML",
	aliasBomb():                                       "more than 500000 values",
}

func readNumbers(text string) error {
	nodes, err := typed.Parse("f", text)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		fields, err := node.Fields("gpus", "max-time")
		if err != nil {
			return err
		}
		for _, field := range fields {
			if _, err := typed.Value(field, typed.Number); err != nil {
				return err
			}
		}
	}
	return nil
}

func TestAMistakeGetsItsLineAndARemedy(t *testing.T) {
	for text, want := range mistakes {
		if err := readNumbers(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, samples := range []map[string]string{documents, mistakes} {
		for text := range samples {
			f.Add(text[:min(len(text), 200)])
		}
	}
	f.Fuzz(func(t *testing.T, raw string) {
		text, err := typed.Read("f", strings.NewReader(raw), 1<<20)
		if err == nil {
			err = readNumbers(text)
		}
		if err != nil && (!strings.HasPrefix(err.Error(), "f:") || !utf8.ValidString(err.Error()) || strings.ContainsAny(err.Error(), "\n\x1b")) {
			t.Errorf("this is not one safe line with a position: %q", err)
		}
	})
}

func FuzzValues(f *testing.F) {
	for _, text := range []string{"1.5d2h3ms", "8 GiB", "1e3"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, _ := typed.Size(text); size < 0 {
			t.Errorf("%q is %d bytes", text, size)
		}
		duration, _ := typed.Duration(text)
		if again, err := typed.Duration(typed.FormatDuration(duration)); duration < 0 || again != duration || err != nil {
			t.Errorf("%q is %v, and then %v, %v", text, duration, again, err)
		}
	})
}
