package placement

import (
	"slices"
	"testing"
)

func TestAGraphTooLargeToSearchStillYieldsItsCluster(t *testing.T) {
	// Seven clusters of eight, interleaved. Cluster 3 is a little tighter.
	const size, clusters = 56, 7
	graph, all := make(Graph, size), make([]int, size)
	for a := range graph {
		graph[a], all[a] = make([]int, size), a
		for b := range size {
			if a != b && a%clusters == b%clusters {
				graph[a][b] = 100
				if a%clusters == 3 {
					graph[a][b]++
				}
			}
		}
	}
	if got, want := graph.Best([][]int{all}, 8), []int{3, 10, 17, 24, 31, 38, 45, 52}; !slices.Equal(got, want) {
		t.Errorf("Best = %v, want %v", got, want)
	}
}

func TestEveryChoiceFromSixteenIsSearchedInFull(t *testing.T) {
	for n := 1; n <= 16; n++ {
		if !subsetsWithin(exactLimit, 16, n) {
			t.Errorf("%d of 16 is not searched in full", n)
		}
	}
}
