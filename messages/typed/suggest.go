package typed

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	maxChoicesListed = 12
	maxWordBytes     = 256
)

// Nearest returns the known word that was probably meant, or "".
func Nearest(word string, known []string) string {
	if len(known) == 0 || len(word) > maxWordBytes {
		return ""
	}
	word = fold(word)
	distance := func(candidate string) int { return levenshtein.ComputeDistance(word, fold(candidate)) }
	nearest := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
	if distance(nearest) <= len(nearest)/2 {
		return nearest
	}
	for _, candidate := range known {
		if min(len(word), len(candidate)) >= 3 && (strings.HasPrefix(word, fold(candidate)) || strings.HasPrefix(fold(candidate), word)) {
			return candidate
		}
	}
	return ""
}

// Suggest ends an error about an unknown word: `did you mean "gpus"?`, or else
// the choices.
func Suggest(word string, known []string) string {
	if nearest := Nearest(word, known); nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	if len(known) > maxChoicesListed {
		return "the choices include " + strings.Join(known[:maxChoicesListed], ", ")
	}
	return "the choices are " + strings.Join(known, ", ")
}

// fold makes max-time, max_time and maxTime alike.
func fold(word string) string {
	return strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(word))
}
