// Package config reads, checks and completes config.pbtxt, and says where and how to mend it.
package config

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/nerite-server/nerite/internal/suggest"
	"github.com/nerite-server/nerite/proto/inference"
)

// A File is a config as the user wrote it.
type File struct {
	// Path is where the config is, or would be if it is absent.
	Path   string
	Config *inference.ModelConfig
	text   string
}

// ReadText returns a text file's content, decoded as its byte order mark says.
func ReadText(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	return text, err
}

// Read parses a config file. A mistake in its grammar is returned as a Problem.
func Read(path string) (*File, error) {
	text, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	f := &File{Path: path, Config: &inference.ModelConfig{}, text: text}
	if err := prototext.Unmarshal([]byte(text), f.Config); err != nil {
		return nil, f.grammarProblem(err)
	}
	return f, nil
}

// FromJSON parses the config that came with a load request.
func FromJSON(text string) (*File, error) {
	f := &File{Path: "the config parameter", Config: &inference.ModelConfig{}}
	if err := protojson.Unmarshal([]byte(text), f.Config); err != nil {
		return nil, Problem{Severity: Invalid, File: f.Path, Message: "expected a model config in JSON: " + err.Error()}
	}
	return f, nil
}

var (
	// The library varies its white space on purpose.
	positioned  = regexp.MustCompile(`(?s)\(line (\d+):\d+\): (.*)`)
	placeholder = regexp.MustCompile(`\$\{[^}\n]*\}|\{\{[^{}\n]*\}\}`)
	unknownName = regexp.MustCompile(`^unknown field: (\w+)`)
	unknownEnum = regexp.MustCompile(`^invalid value for enum[^:]*: "?(\w+)`)
)

func (f *File) grammarProblem(err error) Problem {
	lines := strings.Split(strings.TrimRight(f.text, "\r\n"), "\n")
	p := Problem{Severity: Invalid, File: f.Path, Line: len(lines)}
	if found := positioned.FindStringSubmatch(err.Error()); found != nil {
		p.Line, _ = strconv.Atoi(found[1])
		p.Message = found[2] + "; " + f.fix(found[2], p.Line, lines[min(p.Line, len(lines))-1])
	} else {
		p.Message = "the file ends too early; close every {, [ and quotation mark"
	}
	return p
}

func (f *File) fix(complaint string, number int, line string) string {
	if found := placeholder.FindString(line); found != "" {
		return fmt.Sprintf("%s is an unfilled placeholder of a template: replace it with a value", found)
	}
	if found := unknownName.FindStringSubmatch(complaint); found != nil {
		return fieldFix(found[1], enclosing(f.text, found[1], number))
	}
	if found := unknownEnum.FindStringSubmatch(complaint); found != nil {
		return enumFix(found[1])
	}
	switch {
	case strings.ContainsAny(line, "“”‘’"):
		return `replace the curly quotation marks with straight ones (")`
	case strings.ContainsAny(line, "\u00a0\u3000\u200b"):
		return "the line holds a special space character: retype its spaces"
	case strings.Contains(complaint, "UTF-8") || strings.ContainsRune(line, 0):
		return "save the file as UTF-8"
	case strings.Contains(line, "//") || strings.Contains(line, "/*"):
		return "comments start with #"
	case strings.Contains(complaint, "is repeated"):
		return "keep one of them"
	case strings.Contains(complaint, "oneof"):
		return "these fields exclude each other, so keep one"
	case strings.Contains(complaint, "for string"):
		return "put text in quotation marks"
	}
	return fmt.Sprintf("expected `field: value`, `field { … }` or `field [ …, … ]` at or before %q",
		strings.TrimSpace(line[:min(len(line), 120)]))
}

func fieldFix(word string, message protoreflect.MessageDescriptor) string {
	var names []string
	for i := range message.Fields().Len() {
		names = append(names, string(message.Fields().Get(i).Name()))
	}
	if near := suggest.Closest(word, names); near != "" {
		return "write " + near
	}
	return "the fields here are " + strings.Join(names, ", ")
}

func enumFix(word string) string {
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
	near := cmp.Or(suggest.Closest(word, names), suggest.Closest("TYPE_"+word, names), suggest.Closest("KIND_"+word, names))
	if near == "" {
		return "expected a constant such as TYPE_FP32 or KIND_CPU, without quotation marks"
	}
	return "write " + near + ", without quotation marks"
}
