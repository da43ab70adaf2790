package messages

import (
	"strings"
	"testing"
)

func TestDeclaredScalarsAddUpOverRolesAtThreeDecimals(t *testing.T) {
	for text, want := range map[string]int64{
		"gpus:0":                           0,
		"gpus:1.001":                       1001,
		"gpus:1.0004":                      1000,
		";; gpus : 1 0 ;":                  10_000,
		"gpus:1;gpus(ml):2;gpus(ml/a):0.5": 3500,
		"ports:[80-80, 9000-9100,9050-9200];disks:{a,b};gpus(*):2":                                                           2000,
		`[{"name":"gpus","type":"SCALAR","scalar":{"value":4},"role":"ml"}]`:                                                 4000,
		`[{"name":"gpus","type":"SCALAR","scalar":{"value":1},"reservations":[{"type":"STATIC","role":"a"}]}]`:               1000,
		`[{"name":"p","type":"RANGES","ranges":{"range":[{"end":2}]}},{"name":"gpus","type":"SCALAR","scalar":{"value":0}}]`: 0,
	} {
		declared, err := ParseDeclared(text, "*")
		if got, found := declared.Scalar("gpus"); err != nil || !found || got != want {
			t.Errorf("%s: gpus = %d, %v, %v; want %d", text, got, found, err, want)
		}
	}
}

func TestOnlyTheExactNameIsDeclared(t *testing.T) {
	for _, text := range []string{"", "[]", "egpus:2", "cpus(gpus):2"} {
		declared, err := ParseDeclared(text, "")
		if _, found := declared.Scalar("gpus"); err != nil || found {
			t.Errorf("%q: declares gpus = %v, %v", text, found, err)
		}
	}
}

func TestBadResourcesAreRefused(t *testing.T) {
	const gpus = `[{"name":"gpus","type":"SCALAR","scalar":{"value":1},`
	for text, want := range map[string]string{
		"gpus":                    "missing or extra ':'",
		"gpus: ":                  "missing or extra ':'",
		"gpus:1:2":                "missing or extra ':'",
		"gpus(ml:1":               "mismatched parentheses",
		"gpus)ml(:1":              "mismatched parentheses",
		"ports:[1-2":              "Mismatched brackets",
		"gpus:two":                "Bad type for resource",
		"gpus:-1":                 "Bad type for resource",
		"gpus:NaN":                "Bad type for resource",
		"gpus:inf":                "Bad type for resource",
		"gpus:{a}":                "must be a number",
		"gpus:0.0001":             "rounds to 0",
		"mem:1e12;mem:1":          "adds up to more",
		":1":                      "Empty resource name",
		"x:1;x:{a}":               "different types",
		"ports:[80]":              "not a range",
		"ports:[9-1]":             "begin > end",
		"disks:{a,a}":             "duplicated elements",
		"gpus(a b):1":             "cannot hold spaces",
		"gpus():1":                "cannot be empty",
		`[{"name":"gpus"}]`:       "must be SCALAR",
		`[3]`:                     "resource 1 of the JSON array",
		gpus + `"revocable":{}}]`: "revocable",
		gpus + `"disk":{"persistence":{"id":"a"}}}]`:                                        "persistent volumes",
		gpus + `"reservations":[{"type":"DYNAMIC","role":"a"}]}]`:                           "dynamic reservations",
		gpus + `"reservations":[{"type":"STATIC","role":"*"}]}]`:                            "cannot hold a reservation",
		`[{"name":"p","type":"RANGES","ranges":{"range":[{"begin":5,"end":9},{"end":5}]}}]`: "overlapping ranges",
	} {
		if _, err := ParseDeclared(text, "*"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error = %v, want one with %q", text, err, want)
		}
	}
	if _, err := ParseDeclared("", "/a"); err == nil {
		t.Error("a bad default role was accepted")
	}
}

func FuzzParseDeclaredNeverYieldsANegativeAmount(f *testing.F) {
	f.Add("gpus(a):1.5;ports:[1-2];d:{a}")
	f.Add(`[{"name":"gpus","type":"SCALAR","scalar":{"value":4}}]`)
	f.Fuzz(func(t *testing.T, text string) {
		declared, _ := ParseDeclared(text, "*")
		if milli, _ := declared.Scalar("gpus"); milli < 0 {
			t.Errorf("gpus = %d", milli)
		}
	})
}
