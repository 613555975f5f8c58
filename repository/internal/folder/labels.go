package folder

import (
	"fmt"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/textfile"
)

// ReadLabels returns the lines of each output's label file, by the output's name.
func (c *Contents) ReadLabels() (labels map[string][]string, problems []diagnostic.Problem) {
	labels = map[string][]string{}
	for i, output := range c.Config.GetOutput() {
		file := output.GetLabelFilename()
		if !filepath.IsLocal(file) {
			continue
		}
		var err error
		if labels[output.GetName()], err = readLines(filepath.Join(c.Dir, file)); err != nil {
			problems = append(problems, c.File.Problem(diagnostic.Invalid, fmt.Sprintf("output[%d].label_filename", i),
				"%v; expected a UTF-8 file beside the config, with one label a line", err))
		}
	}
	return labels, problems
}

func readLines(path string) (lines []string, err error) {
	text, err := textfile.Read(path)
	for line := range strings.Lines(text) {
		if lines = append(lines, strings.TrimSpace(line)); !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return nil, fmt.Errorf("%s:%d: %q is in another encoding", path, len(lines), line)
		}
	}
	return lines, err
}
