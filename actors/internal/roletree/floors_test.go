package roletree

import (
	"math/rand/v2"
	"testing"
)

var someRoles = []string{"*", "a", "a/b", "a/b/c", "a/d", "ab", "e/f"}

func pick[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }

// Room must be the most that a role can take while every floor can still be met.
func TestFloorsMatchARecount(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		set, used, total := map[string]Amounts{}, map[string]int64{}, random.Int64N(12)
		for range 3 {
			set[pick(random, someRoles)] = Amounts{GPUs: random.Int64N(4)}
		}
		var committed func(role string) int64
		committed = func(role string) int64 {
			sum := used[role]
			for _, child := range append([]string{"e"}, someRoles...) {
				if Parent(child) == role {
					sum += committed(child)
				}
			}
			return max(sum, set[role].GPUs)
		}
		floors := NewFloors(set)
		idle := floors.Of("a/b").Room(Amounts{GPUs: total})
		for range 40 {
			role := pick(random, someRoles)
			change := random.Int64N(3) - used[role]
			used[role] += change
			floors.Of(role).Use(Amounts{GPUs: change})

			role = pick(random, someRoles)
			before, most := used[role], max(total, committed(""))
			for committed("") <= most {
				used[role]++
			}
			want := used[role] - 1 - before
			used[role] = before
			if got := floors.Of(role).Room(Amounts{GPUs: total}).GPUs; got != want || floors.Of("a/b").Ceiling(Amounts{GPUs: total}) != idle {
				t.Fatalf("seed %d: %s has room for %d of %d, want %d, with floors %v and use %v", seed, role, got, total, want, set, used)
			}
		}
	}
}
