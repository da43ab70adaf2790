// Bench is `make bench`: it measures berth beside a bare Docker client, the
// docker command and Nomad on one private engine, and beside Slurm, and prints
// the figures of docs/contributors/performance.md. It leaves nothing behind.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
	"github.com/berth/berth/executor/enginetest"
)

// A row is one measurement, which may give several results.
type row struct {
	name    string
	measure func(context.Context, *bench) []result
}

var rows = []row{
	{"launch", measureLaunch},
	{"command", measureCommand},
	{"docker", measureDocker},
	{"handoff", measureHandOff},
	{"no-image", measureNoImage},
	{"burst", measureBurst},
	{"neighbour", measureNeighbour},
	{"memory", measureMemory},
	{"output", measureOutput},
	{"restart", measureRestart},
	{"history", measureHistory},
	{"queue", measureQueue},
}

func main() {
	var all []string
	for _, row := range rows {
		all = append(all, row.name)
	}
	var b bench
	names := flag.String("rows", strings.Join(all, ","), "what to measure")
	flag.IntVar(&b.repetitions, "n", 0, "repetitions of each row, in place of its own number")
	flag.BoolVar(&b.tiny, "tiny", false, "use tiny sizes, which only show that the benchmark works")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: bench [flags] BERTH")
		flag.PrintDefaults()
	}
	flag.Parse()
	chosen := strings.Split(*names, ",")
	unknown := slices.ContainsFunc(chosen, func(name string) bool { return !slices.Contains(all, name) })
	if flag.NArg() != 1 || unknown || b.repetitions < 0 {
		flag.Usage()
		os.Exit(2)
	}
	err := rig.Run(flag.Arg(0), func(ctx context.Context, r *rig.Rig) {
		install(r)
		b.Rig, b.engine = r, r.StartEngine()
		rig.Must(b.engine.Docker("tag", enginetest.Image, image))
		b.measure(ctx, chosen)
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) measure(ctx context.Context, chosen []string) {
	var results []result
	defer func() { b.print(results) }() // A row that fails must not take the others with it.
	for _, row := range rows {
		if !slices.Contains(chosen, row.name) {
			continue
		}
		began := time.Now()
		if err := b.Scope(ctx, func() { results = append(results, row.measure(ctx, b)...) }); err != nil {
			rig.Check(fmt.Errorf("%s: %w", row.name, err))
		}
		fmt.Fprintf(os.Stderr, "measured %s in %s\n", row.name, time.Since(began).Round(time.Second))
	}
}

// print writes Markdown, from which docs/contributors/performance.md takes its figures.
func (b *bench) print(results []result) {
	if len(results) == 0 {
		return
	}
	fmt.Println(table(results))
	fmt.Println(b.describeMachine())
	for _, result := range results {
		if result.profile != nil {
			fmt.Print("\n", result.profile.table())
		}
	}
}
