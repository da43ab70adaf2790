package policy

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/berth/berth/actors/internal/roletree"
	"github.com/berth/berth/messages"
)

const sample = `roles:
  vision:         {weight: 2, guarantee: {gpus: 4}, limit: {gpus: 6, mem: 8g}, members: ["@vision", 1001]}
  vision/interns: {limit: {gpus: 2}, default-time: 4h, max-time: 2d, idle-warn: 30m, idle-stop: 2h}
  speech:
`

var sampleRoles = map[string]Role{
	"vision": {
		Weight: 2, Guarantee: Resources{"gpus": 4000}, Limit: Resources{"gpus": 6000, "mem": 8192_000}, Members: []string{"@vision", "1001"},
	},
	"vision/interns": {
		Weight: 1, Limit: Resources{"gpus": 2000},
		DefaultTime: 4 * time.Hour, MaxTime: 48 * time.Hour, IdleWarn: 30 * time.Minute, IdleStop: 2 * time.Hour,
	},
	"speech": {Weight: 1},
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustParse(t *testing.T, text string) Policy {
	t.Helper()
	roles, err := Parse("roles.yaml", text)
	if err != nil {
		t.Fatal(err)
	}
	return Policy{Roles: roles}
}

func TestAFileMeansTheSameHoweverItWasSaved(t *testing.T) {
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	for _, text := range []string{
		sample, wide, "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		strings.NewReplacer("gpus: 4", `gpus: "4"`, "weight: 2", "weight: '2.0'", "8g", "8GiB", "2d", "48h", "max-time", "max_time").Replace(sample),
		strings.NewReplacer("8g", "8192", `["@vision", 1001]`, `"@vision, 1001"`).Replace(sample),
	} {
		source, err := Open(write(t, filepath.Join(t.TempDir(), "roles.yaml"), text), messages.Declared{})
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		if got, _ := source.Current(); !reflect.DeepEqual(got.Roles, sampleRoles) {
			t.Errorf("%q: got %+v", text, got.Roles)
		}
	}
}

// The texts go under "roles:", so each begins at line 2.
var mistakes = map[string]string{
	"a: {wieght: 2}":                      `:2: there is no setting "wieght": did you mean "weight"?`,
	"a:\n    limit:\n      gpu: 2":        `:4: there is no setting "gpu": did you mean "gpus"?`,
	"a: {limit: 2}":                       ":2: limit needs amounts",
	"a: {limit: {gpus: -1}}":              ":2: gpus: -1 is negative",
	"a: {limit: {mem: lots}}":             `:2: mem: "lots" is not a size`,
	"a: {weight: 0}":                      ":2: weight: 0 is not from 0.001",
	"a: {max-time: 12}":                   `:2: max-time: "12" is not a length of time`,
	"a: {max-time: 0}":                    "leave the setting out",
	"a: {members: []}":                    ":2: members is empty",
	"a: {members: ann bob}":               `:2: "ann bob" is not a user's name`,
	"a:\n    members:\n      - @lab":      "put the value in quotes",
	"a//b:":                               ":2: role \"a//b\" cannot have",
	"a:\n  b:\n  a:":                      ":4: a is already set at roles.yaml:2",
	"a:\n  weight: 2":                     ":3: weight is a role's setting: indent it",
	"a:\n  limit: {gpus: 1}":              ":3: limit is a role's setting: indent it",
	"a:\n    interns: {weight: 1}":        `:3: there is no setting "interns": if it is a sub-role, write "a/interns"`,
	"a:\nvision: {}":                      `:3: there is no setting "vision": if it is a role, indent it`,
	"a:\n---\nroles:":                     ":4: a second document",
	"a: {idle-warn: 1h, idle-stop: 1h}":   ":2: idle-warn must be less than idle-stop",
	"a: {default-time: 2h, max-time: 1h}": `:2: default-time is over the max-time of "a" (1h)`,

	"a: {max-time: 1h}\n  a/b/c: {max-time: 2h}":             `:3: max-time is over the max-time of "a"`,
	"a: {all-gpus: 1.5}":                                     "1.5 is not a whole number from 1 to 1024",
	"a: {guarantee: {gpus: 3}, limit: {gpus: 2}}":            "is guaranteed 3 gpus but limited to 2 gpus",
	"a: {limit: {mem: 1g}}\n  a/b/c: {guarantee: {mem: 2g}}": `:2: "a", with its sub-roles, is guaranteed 2GiB of mem`,

	"a/b: {guarantee: {gpus: 2}}\n  a: {guarantee: {gpus: 3}}\n  a/c/d: {guarantee: {gpus: 1.5}}": `:3: the sub-roles of "a" are guaranteed 3.5 gpus`,
}

func TestAMistakeGetsItsLineAndARemedy(t *testing.T) {
	for text, want := range mistakes {
		if _, err := Parse("roles.yaml", "roles:\n  "+text+"\n"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestAGuaranteeIsCountedOnceOnItsWayUp(t *testing.T) {
	p := mustParse(t, "roles:\n  a: {guarantee: {gpus: 2}, limit: {gpus: 2}}\n  a/b: {guarantee: {gpus: 2}}\n  a/b/c: {guarantee: {gpus: 2}}\n  a-b: {guarantee: {gpus: 9}}")
	if got := p.Roles["a"].Guarantee["gpus"]; got != 2000 {
		t.Errorf("a is guaranteed %d thousandths", got)
	}
}

func TestTimesComeFromTheNearestRoleThatSetsThem(t *testing.T) {
	const h = time.Hour
	p := mustParse(t, `roles:
  a: {default-time: 4h, max-time: 12h, idle-warn: 2h, idle-stop: 3h}
  a/short: {max-time: 1h, idle-stop: 2h}
  b: {max-time: 5h, idle-warn: 1h}`)
	for path, want := range map[string]Times{
		"a/x/y": {4 * h, 12 * h, 2 * h, 3 * h}, "a/short": {h, h, h, 2 * h}, "b": {5 * h, 5 * h, h, 0}, "ab": {}, "*": {},
	} {
		if got := p.Times(path); got != want {
			t.Errorf("%s: got %v, want %v", path, got, want)
		}
	}
	for asked, want := range map[time.Duration]time.Duration{0: 4 * h, 12 * h: 12 * h, 12*h + 1: 0} {
		if got, err := p.TimeLimit("a/x", asked); got != want || (err != nil) != (want == 0) {
			t.Errorf("asking for %v gave %v, %v", asked, got, err)
		}
	}
}

func TestMembersBindARoleAndItsSubRoles(t *testing.T) {
	p := mustParse(t, "roles:\n  a: {members: [ann, 1002, '@lab', '@70']}\n  a/b: {members: [ann, eve]}")
	for _, c := range []struct {
		user  messages.Identity
		roles string
	}{
		{messages.Identity{Name: "ann"}, "a a/x a/b/c ab"},
		{messages.Identity{Name: "bob", UID: 1002}, "a a/x ab"},
		{messages.Identity{Name: "cy", GroupNames: []string{"lab"}}, "a a/x ab"},
		{messages.Identity{Name: "di", Groups: []uint32{70}}, "a a/x ab"},
		{messages.Identity{Name: "eve"}, "ab"},
		{messages.Identity{Name: "lab", UID: 70, GID: 1002, GroupNames: []string{"ann"}}, "ab"},
		{messages.Identity{Name: "root", Admin: true}, "ab"},
	} {
		var admitted []string
		for _, role := range []string{"a", "a/x", "a/b/c", "ab"} {
			if p.CheckMember(role, c.user) == nil {
				admitted = append(admitted, role)
			}
		}
		if got := strings.Join(admitted, " "); got != c.roles {
			t.Errorf("%s is admitted to %q, want %q", c.user.Name, got, c.roles)
		}
	}
}

func TestReloadTakesOnlyAWholeGoodFile(t *testing.T) {
	declared, err := messages.ParseDeclared("gpus:4;gpus(a/b):1;gpus(a/b):1;mem(a):64;disk(a):9;cpus(c):0", "")
	if err != nil {
		t.Fatal(err)
	}
	path := write(t, filepath.Join(t.TempDir(), "roles.yaml"), "roles: {a: {weight: 2}}")
	source, err := Open(path, declared)
	if err != nil {
		t.Fatal(err)
	}
	expect := func(changes int, weight float64, problem string) {
		t.Helper()
		for range 3 {
			if source.Reload() {
				changes--
			}
		}
		got, gotProblem := source.Current()
		if changes != 0 || got.Roles["a"].Weight != weight || !strings.Contains(gotProblem, problem) || (gotProblem == "") != (problem == "") {
			t.Fatalf("%d changes are missing; got %v and %q, want weight %v and %q", changes, got.Roles, gotProblem, weight, problem)
		}
		if want := (map[string]Resources{"a/b": {"gpus": 2000}, "a": {"mem": 64_000}}); !reflect.DeepEqual(got.Reserved, want) {
			t.Fatalf("reserved: %v", got.Reserved)
		}
	}
	expect(0, 2, "")
	if write(t, path, "roles:"); source.Reload() {
		t.Fatal("a file was taken while it was half written")
	}
	write(t, path, "")
	expect(1, 2, "is empty")
	write(t, path, "roles: {a: {weight: 3}}")
	expect(1, 3, "")
	write(t, path, "roles: {a: {weight: 4}, b: {wait: 1}}")
	expect(1, 3, "roles.yaml:1:")
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	expect(1, 3, "no such file")
	write(t, path, "roles: {a: {weight: 3}}")
	expect(1, 3, "")
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	for text := range mistakes {
		f.Add("roles:\n  " + text + "\n")
	}
	f.Fuzz(func(t *testing.T, text string) {
		roles, err := Parse("roles.yaml", text)
		if err != nil && (!strings.HasPrefix(err.Error(), "roles.yaml:") || strings.ContainsAny(err.Error(), "\n\x1b")) {
			t.Fatalf("this is not one safe line with a position: %q", err)
		}
		for path, role := range roles {
			if messages.CheckRole(path) != nil || !(role.Weight > 0) {
				t.Fatalf("accepted %q: %+v", path, role)
			}
			for above := range roletree.Lineage(path) {
				if most := roles[above].MaxTime; most > 0 && (Policy{Roles: roles}).Times(path).Max > most {
					t.Fatalf("%q escapes the max-time of %q", path, above)
				}
				for resource, limit := range roles[above].Limit {
					if role.Guarantee[resource] > limit {
						t.Fatalf("%q is guaranteed more than the limit of %q", path, above)
					}
				}
			}
		}
	})
}
