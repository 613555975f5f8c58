// Package textfile reads text files as editors on any system save them.
package textfile

import (
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns a file's content, decoded as its byte order mark says and with LF line ends.
func Read(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), err
}
