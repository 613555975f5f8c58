// Package pbtxt writes a model config in the text format of config.pbtxt.
package pbtxt

import (
	"regexp"
	"strings"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/nerite-server/nerite/proto/inference"
)

var (
	afterName  = regexp.MustCompile(`(?m)^( *\w+): +`)
	numberList = regexp.MustCompile(`^( *(?:dims|shape|gpus|versions|preferred_batch_size|buckets|\w+_false_true)): (.*)`)
)

// Format writes a config as people do, with a list of numbers on one line.
func Format(config *inference.ModelConfig) string {
	text := prototext.MarshalOptions{Indent: "  "}.Format(config)
	var lines []string
	for line := range strings.Lines(afterName.ReplaceAllString(text, "$1: ")) {
		found, last := numberList.FindStringSubmatch(line), len(lines)-1
		switch {
		case found == nil && (strings.HasSuffix(line, ": {\n") || strings.HasSuffix(line, ": {}\n")):
			lines = append(lines, strings.Replace(line, ":", "", 1))
		case found == nil:
			lines = append(lines, line)
		case last >= 0 && strings.HasPrefix(lines[last], found[1]+": ["):
			lines[last] = strings.TrimSuffix(lines[last], "]\n") + ", " + found[2] + "]\n"
		default:
			lines = append(lines, found[1]+": ["+found[2]+"]\n")
		}
	}
	return strings.Join(lines, "")
}
