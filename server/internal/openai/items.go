package openai

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/nerite-server/nerite/backend"
)

// maxItems bounds the texts or pictures of one request, whose answers are all held until the last is there.
const maxItems = 100_000

// An item is one element of a request's list, still in JSON.
type item struct {
	json  json.RawMessage
	field string
	// index is negative for a field that is not a list.
	index int
}

func (i item) refuse(format string, args ...any) error {
	name := i.field
	if i.index >= 0 {
		name = fmt.Sprintf("%s[%d]", i.field, i.index)
	}
	return invalidParam(i.field, "%s: %s", name, fmt.Sprintf(format, args...))
}

func (i item) begins(with byte) bool { return len(i.json) > 0 && i.json[0] == with }

func isAbsent(value json.RawMessage) bool { return value == nil || string(value) == "null" }

// splitItems returns the elements of a field that is a list, or else the field as the only item.
func splitItems(field string, value json.RawMessage) (items []item, err error) {
	if isAbsent(value) {
		return nil, invalidParam(field, "'%s' is missing", field)
	}
	if value[0] != '[' {
		return []item{{value, field, 0}}, nil
	}
	list := json.NewDecoder(bytes.NewReader(value))
	for _, err = list.Token(); err == nil && list.More(); {
		if len(items) == maxItems {
			return nil, detailedError{error: backend.Errorf(backend.TooLarge, "'%s' has more than %d items; send them in several requests", field, maxItems), param: field}
		}
		next := item{field: field, index: len(items)}
		err = list.Decode(&next.json)
		items = append(items, next)
	}
	if len(items) == 0 {
		return nil, invalidParam(field, "'%s' is empty; expected at least one item", field)
	}
	return items, err
}

// escapes matches each escape of a JSON string. Its group matches half of a surrogate pair that stands alone.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.`)

// text returns an item that is a string. Package json would replace what is not valid Unicode without a word.
func (i item) text() (text string, err error) {
	switch {
	case isAbsent(i.json):
		return "", i.refuse("it is missing; expected a string")
	case !i.begins('"') || json.Unmarshal(i.json, &text) != nil:
		return "", i.refuse("it is %.40s; expected a string", i.json)
	case text == "":
		return "", i.refuse("it is empty; expected some text")
	case !utf8.Valid(i.json):
		return "", i.refuse("it is not valid UTF-8; convert the text to that encoding")
	case strings.ContainsRune(text, utf8.RuneError):
		for rest := i.json; ; {
			at := escapes.FindSubmatchIndex(rest)
			if at == nil {
				break
			}
			if at[2] >= 0 {
				return "", i.refuse("it is not valid UTF-8, since %s is half of a character", rest[at[2]:at[3]])
			}
			rest = rest[at[1]:]
		}
	}
	return text, nil
}

// member returns a field of an item that is an object, under the item's name.
func (i item) member(name string) item {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(i.json, &members) // What is not an object has no members.
	return item{members[name], i.field, i.index}
}

// textOrMember returns an item that is a string, or the "text" of one that is an object.
func (i item) textOrMember() (string, error) {
	if !i.begins('{') {
		return i.text()
	}
	if member := i.member("text"); !isAbsent(member.json) {
		return member.text()
	}
	return "", i.refuse(`it is an object without "text"; expected a string, or an object with that field`)
}

func parseEach[T any](items []item, parse func(item) (T, error)) (parsed []T, err error) {
	parsed = make([]T, len(items))
	for n, each := range items {
		if parsed[n], err = parse(each); err != nil {
			return nil, err
		}
	}
	return parsed, nil
}
