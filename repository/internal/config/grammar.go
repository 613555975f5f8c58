package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/suggest"
	"github.com/nerite-server/nerite/proto/inference"
)

// mostMistakes bounds how often one file is parsed.
const mostMistakes = 50

const unfilled = "%s is an unfilled placeholder of a template: replace it with a value"

var (
	// The library varies its white space on purpose.
	positioned       = regexp.MustCompile(`(?s)\(line (\d+):(\d+)\): (.*)`)
	shellPlaceholder = regexp.MustCompile(`\$\{[^}\n]*\}`)
	placeholder      = regexp.MustCompile(shellPlaceholder.String() + `|\{\{[^{}\n]*\}\}`)
	barePlaceholder  = regexp.MustCompile(`^\w*(` + placeholder.String() + `|\$\w+)\w*`)
	// Some templates write #NAME where a value is due, which the grammar takes for a comment.
	hashPlaceholder = regexp.MustCompile(`(?m)^[^#"\n]*(?:: *|dims *: *\[(?:[^\]#\n]*,)? *)((?:[A-Z]+_)?(#\w+))`)
	unknownName     = regexp.MustCompile(`^unknown field: (\w+)`)
	unknownEnum     = regexp.MustCompile(`^invalid value for enum[^:]*: "?(\w+)`)
	capitals        = regexp.MustCompile(`^invalid value for .*: [A-Z_]+$`)
	fieldBefore     = regexp.MustCompile(`\w+\s*:\s*(?:\[[^\[\]{}]*)?$`)
)

// parse reads on after a mistake: prototext stops at the first, so each is mended or cut out of
// the text, which keeps its lines, and the text is parsed again.
func parse(path, text string) (*File, error) {
	f := &File{Path: path, Config: &inference.ModelConfig{}, text: text}
	var problems []error
	for filled := -1; len(problems) < mostMistakes; {
		err := prototext.Unmarshal([]byte(f.text), f.Config)
		if err == nil {
			return f, errors.Join(problems...)
		}
		m := f.locateMistake(err)
		if found := hashPlaceholder.FindStringSubmatchIndex(f.text); found != nil && found[2] <= m.at && strings.Count(f.text[found[2]:m.at], "\n") <= 1 {
			problems = append(problems, diagnostic.Problem{Severity: diagnostic.Invalid, File: path, Line: 1 + strings.Count(f.text[:found[2]], "\n"),
				Message: fmt.Sprintf(unfilled, f.text[found[4]:found[5]])})
			f.Garbled, filled = f.replace(found[2], found[3], standIn), found[2]
			continue
		}
		advice, mended := f.mend(m)
		if m.at != filled { // Or else it is the stand-in for a placeholder that does not fit.
			problems = append(problems, diagnostic.Problem{Severity: diagnostic.Invalid, File: path, Line: m.line, Message: advice})
		}
		if !mended {
			break
		}
		if filled = -1; strings.HasPrefix(f.text[min(m.at, len(f.text)):], standIn) {
			filled = m.at
		}
	}
	return nil, errors.Join(problems...)
}

// standIn takes a placeholder's place. It passes for a number, a constant or a boolean.
const standIn = "1\t"

// A mistake is prototext's complaint about the token at an offset of the text.
type mistake struct {
	complaint, source string
	line, at          int
}

func (f *File) locateMistake(err error) mistake {
	lines := strings.SplitAfter(f.text, "\n")
	found := positioned.FindStringSubmatch(err.Error())
	if found == nil {
		return mistake{line: 1 + strings.Count(strings.TrimRight(f.text, "\r\n"), "\n"), at: len(f.text)}
	}
	line, _ := strconv.Atoi(found[1])
	column, _ := strconv.Atoi(found[2])
	m := mistake{complaint: found[3], source: lines[line-1], line: line, at: len(strings.Join(lines[:line-1], ""))}
	for offset := range m.source { // Columns count characters.
		if column--; column == 0 {
			m.at += offset
		}
	}
	return m
}

// mend says what to do about a mistake and, if it can, takes the mistake out of the text.
func (f *File) mend(m mistake) (advice string, mended bool) {
	if m.complaint == "" {
		return "the file ends too early; close every {, [ and quotation mark", false
	}
	if found := barePlaceholder.FindStringSubmatch(f.text[m.at:]); found != nil {
		f.Garbled = true
		if fieldBefore.MatchString(f.text[:m.at]) {
			f.replace(m.at, m.at+len(found[0]), standIn)
		} else {
			f.replace(m.at, m.at+len(found[0]), "")
		}
		return fmt.Sprintf(unfilled, found[1]), true
	}
	if found := unknownName.FindStringSubmatch(m.complaint); found != nil {
		names := fieldNames(enclosing(f.text, found[1], m.line))
		if near := suggest.Closest(found[1], names); near != "" {
			return m.complaint + "; write " + near, f.replace(m.at, m.at+len(found[1]), near)
		}
		return m.complaint + "; the fields here are " + strings.Join(names, ", "), f.cutField(m.at)
	}
	if found := unknownEnum.FindStringSubmatch(m.complaint); found != nil {
		near := closestConstant(found[1])
		if word := token.FindString(f.text[m.at:]); near != "" && near != word {
			return m.complaint + "; write " + near + ", without quotation marks", f.replace(m.at, m.at+len(word), near)
		}
		return m.complaint + "; expected a constant such as TYPE_FP32 or KIND_CPU, without quotation marks", f.cutValue(m.at)
	}
	switch advice = m.complaint + "; " + m.advice(); {
	case strings.Contains(m.complaint, "is repeated") || strings.Contains(m.complaint, "oneof"):
		return advice, f.cutField(m.at)
	case strings.HasPrefix(m.complaint, "invalid value for"):
		return advice, f.cutValue(m.at)
	}
	return advice, false
}

// quotedText matches a whole string, in which curly quotation marks, odd spaces and slashes are no mistake.
var quotedText = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

func (m mistake) advice() string {
	switch code, _, _ := strings.Cut(quotedText.ReplaceAllString(m.source, `""`), "#"); {
	case placeholder.MatchString(code) && !strings.Contains(code, `"`):
		return fmt.Sprintf(unfilled, placeholder.FindString(code))
	case strings.ContainsAny(code, "“”‘’"):
		return `replace the curly quotation marks with straight ones (")`
	case strings.ContainsAny(code, "\u00a0\u3000\u200b"):
		return "the line holds a special space character: retype its spaces"
	case strings.Contains(m.complaint, "UTF-8") || strings.ContainsRune(code, 0):
		return "save the file as UTF-8"
	case strings.Contains(m.complaint, "is repeated"):
		return "keep one of them"
	case strings.Contains(m.complaint, "oneof"):
		return "these fields exclude each other, so keep one"
	case strings.Contains(m.complaint, "for string"):
		return "put text in quotation marks"
	case strings.Contains(m.complaint, "for bool"):
		return "write true or false, without quotation marks"
	case capitals.MatchString(m.complaint):
		return "it looks like an unfilled placeholder of a template: replace it with a number"
	case strings.HasPrefix(m.complaint, "invalid value for"):
		return "write a number of that type, without quotation marks"
	case strings.Contains(code, "//") || strings.Contains(code, "/*"):
		return "comments start with #"
	}
	return fmt.Sprintf("expected `field: value`, `field { … }` or `field [ …, … ]` at or before %q",
		strings.TrimSpace(m.source[:min(len(m.source), 120)]))
}

// replace keeps the line breaks of what it replaces, and reports whether the text has changed.
func (f *File) replace(from, to int, with string) bool {
	before := f.text
	f.text = before[:from] + with + strings.Repeat("\n", strings.Count(before[from:to], "\n")) + before[to:]
	return f.text != before
}

// cutValue removes the field whose value, or one of whose values, is at the offset.
func (f *File) cutValue(at int) bool {
	found := fieldBefore.FindStringIndex(f.text[:at])
	f.Garbled = true
	return found != nil && f.cutField(found[0])
}

// cutField removes the field whose name is at the offset, with its value and any separator.
func (f *File) cutField(at int) bool {
	rest, depth := f.text[at:], 0
	for i, span := range token.FindAllStringIndex(rest, -1) {
		switch first := rest[span[0]]; {
		case i == 0 || strings.IndexByte(":#\n", first) >= 0:
			continue
		case strings.IndexByte("{[<", first) >= 0:
			depth++
		case strings.IndexByte("}]>", first) >= 0:
			depth--
		}
		if depth <= 0 {
			return depth == 0 && f.replace(at, len(f.text)-len(strings.TrimLeft(rest[span[1]:], " \t,;")), "")
		}
	}
	return false
}

func fieldNames(message protoreflect.MessageDescriptor) (names []string) {
	for i := range message.Fields().Len() {
		names = append(names, string(message.Fields().Get(i).Name()))
	}
	return names
}

func closestConstant(word string) string {
	var names []string
	for _, values := range []map[int32]string{
		inference.DataType_name, inference.ModelInstanceGroup_Kind_name, inference.ModelInput_Format_name,
		inference.ModelQueuePolicy_TimeoutAction_name, inference.ModelSequenceBatching_Control_Kind_name,
		inference.BatchInput_Kind_name,
	} {
		for number := range int32(len(values)) {
			names = append(names, values[number])
		}
	}
	word = strings.NewReplacer("BYTES", "STRING", "FLOAT", "FP").Replace(strings.ToUpper(word))
	return cmp.Or(suggest.Closest(word, names), suggest.Closest("TYPE_"+word, names), suggest.Closest("KIND_"+word, names))
}
