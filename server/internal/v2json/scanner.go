// Package v2json reads and writes the JSON bodies of inference and generate calls. Numbers go in
// one pass between the text and a tensor's bytes. Beyond JSON, NaN, Infinity and -Infinity are
// numbers, as they are for Triton and Python.
package v2json

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/server/internal/service"
)

// A scanner walks through a JSON text. After the first error its methods return zero values and
// its loops end, so callers look at err only when they are done.
type scanner struct {
	text   []byte
	at     int
	depth  int
	limits *service.Limits
	// memory is the call whose permit counts what is read, or nil.
	memory *service.Call
	err    error
	// irregular is set by data that is not a flat list of values that suit their datatype.
	irregular bool
}

func newScanner(text []byte, limits *service.Limits) scanner {
	return scanner{text: bytes.TrimPrefix(text, []byte("\uFEFF")), limits: limits}
}

func (s *scanner) fail(err error) {
	if s.err == nil && err != nil {
		s.err, s.at = err, len(s.text)
	}
}

// reserve comes before an allocation whose size is up to the text, and reports whether to go on.
func (s *scanner) reserve(size int) bool {
	if s.memory != nil && s.err == nil {
		s.fail(s.memory.Reserve(size))
	}
	return s.err == nil
}

func (s *scanner) failf(format string, args ...any) {
	s.fail(backend.Errorf(backend.InvalidArgument, format, args...))
}

// found describes what comes next.
func (s *scanner) found() string {
	if s.peek(); s.at == len(s.text) {
		return "the end of the text"
	}
	return fmt.Sprintf("%q", s.text[s.at:min(s.at+16, len(s.text))])
}

func (s *scanner) expected(what string) {
	if s.err != nil {
		return
	}
	found := s.found()
	if bytes.IndexByte(s.text[:min(4, len(s.text))], 0) >= 0 {
		found += "; the body must be UTF-8, and a binary one needs the header Inference-Header-Content-Length"
	}
	s.failf("failed to parse the request JSON buffer: at byte %d, expected %s but found %s", s.at, what, found)
}

// peek skips white space and returns the next byte, or zero at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.text); s.at++ {
		if c := s.text[s.at]; c > ' ' || c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

func (s *scanner) take(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

func (s *scanner) word(word string) bool {
	if s.peek(); len(s.text)-s.at < len(word) || string(s.text[s.at:s.at+len(word)]) != word {
		return false
	}
	s.at += len(word)
	return true
}

// enter reads an opening bracket, and reports whether anything stands before the closing one.
func (s *scanner) enter(opening byte, what string) bool {
	if !s.take(opening) {
		s.expected(what)
		return false
	}
	if s.depth >= s.limits.JSONDepth {
		s.fail(backend.Errorf(backend.TooLarge, "JSON nesting depth exceeds maximum allowed limit (%d), which is --max-json-depth=%[1]d", s.limits.JSONDepth))
		return false
	}
	if s.take(opening + 2) { // That is ] or }.
		return false
	}
	s.depth++
	return true
}

// more reads a comma, or else the closing bracket.
func (s *scanner) more(closing byte) bool {
	if s.take(',') {
		return true
	}
	if s.depth--; !s.take(closing) {
		s.expected("',' or '" + string(closing) + "'")
	}
	return false
}

func (s *scanner) key() []byte {
	key := s.bytes("a key in double quotes")
	if !s.take(':') {
		s.expected("':'")
	}
	return key
}

// bytes reads a string, and reserves for a copy of it. The result may be part of the text.
func (s *scanner) bytes(what string) []byte {
	if !s.take('"') {
		s.expected(what)
		return nil
	}
	start, plain := s.at, true
	for ; s.at < len(s.text) && s.text[s.at] != '"'; s.at++ {
		if c := s.text[s.at]; c == '\\' && s.at+1 < len(s.text) {
			s.at++
			plain = false
		} else if c < ' ' {
			plain = false
		}
	}
	if s.at == len(s.text) {
		s.expected("the end of a string")
		return nil
	}
	s.at++
	content := s.text[start : s.at-1]
	if !utf8.Valid(content) {
		s.failf("the string at byte %d is not UTF-8; encode the body as UTF-8, or send such bytes as binary data", start)
		return nil
	}
	if !s.reserve(len(content)) {
		return nil
	}
	if plain {
		return content
	}
	var unescaped string
	if err := json.Unmarshal(s.text[start-1:s.at], &unescaped); err != nil {
		s.failf("failed to parse the request JSON buffer: in the string at byte %d: %v", start, err)
	}
	return []byte(unescaped)
}

// scalar reads a string, a boolean or a number as a parameter's value. It returns nil and reads
// nothing if something else comes.
func (s *scanner) scalar() any {
	switch {
	case s.peek() == '"':
		return string(s.bytes(""))
	case s.word("true"):
		return true
	case s.word("false"):
		return false
	}
	var n number
	if !s.number(&n) {
		return nil
	}
	if value, ok := n.signed(64); ok {
		return value
	}
	if value, ok := n.unsigned(64); ok {
		return value
	}
	value, err := strconv.ParseFloat(string(n.text), 64)
	if err != nil {
		s.failf("the number %.40s is out of range", n.text)
	}
	return value
}

// skip passes over any value.
func (s *scanner) skip() {
	memory := s.memory
	s.memory = nil // Nothing is kept.
	s.pass()
	s.memory = memory
}

func (s *scanner) pass() {
	var n number
	switch s.peek() {
	case '{':
		for ok := s.enter('{', ""); ok; ok = s.more('}') {
			s.key()
			s.pass()
		}
	case '[':
		for ok := s.enter('[', ""); ok; ok = s.more(']') {
			s.pass()
		}
	case '"':
		s.bytes("")
	default:
		if !s.number(&n) && !s.word("true") && !s.word("false") && !s.word("null") {
			s.expected("a value")
		}
	}
}

// raw passes over any value, and returns its text, with room reserved for a copy.
func (s *scanner) raw() []byte {
	s.peek()
	start := s.at
	if s.skip(); !s.reserve(s.at - start) {
		return nil
	}
	return s.text[start:s.at]
}

func (s *scanner) nests() bool { return s.peek() == '{' || s.peek() == '[' }

func (s *scanner) end() {
	if s.peek(); s.at < len(s.text) {
		s.expected("the end of the text")
	}
}
