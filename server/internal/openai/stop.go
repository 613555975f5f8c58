package openai

import (
	"strings"
	"unicode/utf8"
)

// A stopFilter passes on a model's text up to the first stop string. It holds back an end that may
// become one, or that is only part of a character.
type stopFilter struct {
	stops   []string
	held    string
	stopped bool
}

// add returns the text that may be sent now. Once the model has ended, the rest is in held.
func (f *stopFilter) add(piece string) string {
	text := f.held + piece
	end := len(text)
	for _, stop := range f.stops {
		if at := strings.Index(text, stop); at >= 0 {
			end, f.stopped = min(end, at), true
		}
	}
	if f.stopped {
		f.held = ""
		return text[:end]
	}
	for at := max(0, len(text)-maxStopLength); at < end; at++ {
		undecided := utf8.RuneStart(text[at]) && !utf8.FullRuneInString(text[at:])
		for _, stop := range f.stops {
			undecided = undecided || strings.HasPrefix(stop, text[at:])
		}
		if undecided {
			end = at
		}
	}
	f.held = text[end:]
	return text[:end]
}
