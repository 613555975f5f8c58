package config

import (
	"iter"
	"regexp"
	"strconv"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/nerite-server/nerite/proto/inference"
)

// prototext keeps no positions, so lines are found by a second look at the text that follows
// only names and brackets.
var token = regexp.MustCompile(`#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[\w.+-]+|\S|\n`)

// A place is where a field, or one message of a repeated field, begins.
type place struct {
	path    string // With an index on every message: dynamic_batching[0].priority_levels.
	line    int
	message protoreflect.MessageDescriptor // The one that the field is written in.
}

type scope struct {
	path    string
	message protoreflect.MessageDescriptor
	field   string
	counts  map[string]int
	inList  bool
	inValue bool
}

func places(text string) iter.Seq[place] {
	return func(yield func(place) bool) {
		stack := []*scope{{message: (&inference.ModelConfig{}).ProtoReflect().Descriptor(), counts: map[string]int{}}}
		line, more := 1, true
		for _, word := range token.FindAllString(text, -1) {
			top := stack[len(stack)-1]
			switch word[0] {
			case '\n':
				line++
			case '#', ',', ';':
			case ':':
				top.inValue = true
			case '[', ']':
				top.inList, top.inValue = word == "[", false
			case '{', '<':
				stack = append(stack, top.enter())
				more = yield(place{strings.TrimSuffix(stack[len(stack)-1].path, "."), line, top.message})
			case '}', '>':
				stack = stack[:max(1, len(stack)-1)]
			default:
				if top.inValue && top.field == "key" { // A map's entry is also found by its key.
					entry := top.path[:max(0, strings.LastIndex(top.path, "["))]
					more = yield(place{entry + "[" + strings.Trim(word, `"'`) + "]", line, top.message})
				} else if !top.inValue && !top.inList {
					top.field = word
					more = yield(place{top.path + word, line, top.message})
				}
				top.inValue = false
			}
			if !more {
				return
			}
		}
	}
}

func (s *scope) enter() *scope {
	inner := &scope{
		path:    s.path + s.field + "[" + strconv.Itoa(s.counts[s.field]) + "].",
		message: s.message, counts: map[string]int{},
	}
	if field := s.message.Fields().ByName(protoreflect.Name(s.field)); field != nil && field.Message() != nil {
		inner.message = field.Message()
	}
	s.counts[s.field]++
	s.inValue = false
	return inner
}

// locate returns the line of a field or else of the nearest field around it, or zero.
func locate(text, field string) (line int) {
	plain := strings.NewReplacer("[0].", ".", `"`, "")
	field, longest := plain.Replace(field+"."), 0
	for p := range places(text) {
		path := plain.Replace(p.path + ".")
		if strings.HasPrefix(field, path) && len(path) > longest {
			line, longest = p.line, len(path)
		}
	}
	return line
}

// enclosing returns the message in which a name is written on a line.
func enclosing(text, name string, line int) protoreflect.MessageDescriptor {
	for p := range places(text) {
		if p.line == line && strings.HasSuffix("."+p.path, "."+name) && p.message.Fields().ByName(protoreflect.Name(name)) == nil {
			return p.message
		}
	}
	return (&inference.ModelConfig{}).ProtoReflect().Descriptor()
}
