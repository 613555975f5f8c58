package openai

import (
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestTextEndsAtItsStopStringHoweverItIsCut(t *testing.T) {
	letters := rapid.RuneFrom([]rune("ab é🐚"))
	rapid.Check(t, func(t *rapid.T) {
		text, stop := rapid.StringOf(letters).Draw(t, "text"), rapid.StringOfN(letters, 1, 3, -1).Draw(t, "stop")
		filter, got := stopFilter{stops: []string{stop}}, ""
		for rest := text; rest != "" && !filter.stopped; {
			size := rapid.IntRange(0, min(5, len(rest)-1)).Draw(t, "size") + 1
			piece := filter.add(rest[:size])
			if !utf8.ValidString(piece) {
				t.Fatalf("the piece %q has part of a character", piece)
			}
			got, rest = got+piece, rest[size:]
		}
		if want, _, found := strings.Cut(text, stop); got+filter.held != want || filter.stopped != found {
			t.Fatalf("got %q and stopped=%v, want %q and %v", got+filter.held, filter.stopped, want, found)
		}
		if len(filter.held) >= len(stop) {
			t.Fatalf("%q is held back, which cannot begin %q", filter.held, stop)
		}
	})
}
