package main

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// value is a flag that parses itself with a function.
type value struct {
	kind, text string
	parse      func(string) error
}

func (v *value) Type() string   { return v.kind }
func (v *value) String() string { return v.text }

func (v *value) Set(text string) error {
	v.text = text
	return v.parse(text)
}

func parseBool(text string) (on, ok bool) {
	text = strings.ToLower(text)
	on = slices.Contains([]string{"true", "on", "1"}, text)
	return on, on || slices.Contains([]string{"false", "off", "0"}, text)
}

// A group declares flags under one heading of the help.
type group struct {
	flags *pflag.FlagSet
	name  string
}

const groupAnnotation = "group"

func (g group) add(name, kind, fallback, usage string, parse func(string) error) {
	flag := g.flags.VarPF(&value{kind, fallback, parse}, name, "", usage)
	flag.Annotations = map[string][]string{groupAnnotation: {g.name}}
	if kind == "bool" {
		flag.NoOptDefVal = "true"
	}
	if fallback != "" {
		if err := parse(fallback); err != nil {
			panic(err)
		}
	}
}

func (g group) toggle(name string, fallback bool, usage string, set func(bool)) {
	g.add(name, "bool", strconv.FormatBool(fallback), usage, func(text string) error {
		on, ok := parseBool(text)
		if set(on); !ok {
			return errors.New("expected true or false")
		}
		return nil
	})
}

func (g group) bool(target *bool, name string, fallback bool, usage string) {
	g.toggle(name, fallback, usage, func(on bool) { *target = on })
}

// inverse is a flag that is on by default, for an option that is off by default.
func (g group) inverse(target *bool, name, usage string) {
	g.toggle(name, true, usage, func(on bool) { *target = !on })
}

func (g group) text(target *string, name, fallback, usage string) {
	g.add(name, "string", fallback, usage, func(text string) error { *target = text; return nil })
}

func (g group) choice(target *string, name, usage string, choices ...string) {
	g.add(name, "string", choices[0], usage+": "+strings.Join(choices, ", "), func(text string) error {
		at := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) })
		if at < 0 {
			return errors.New("expected one of " + strings.Join(choices, ", "))
		}
		*target = choices[at]
		return nil
	})
}

func (g group) list(target *[]string, name, usage string) {
	g.add(name, "string", "", usage+" (repeatable)", func(text string) error { *target = append(*target, text); return nil })
}

// number takes whole numbers from least to most. A fallback below least means that there is none.
func number[T int | int64](g group, target *T, name string, fallback, least, most T, usage string) {
	text := ""
	if fallback >= least {
		text = strconv.FormatInt(int64(fallback), 10)
	}
	g.add(name, "int", text, usage, func(text string) error {
		n, err := strconv.ParseInt(text, 10, 64)
		if *target = T(n); err != nil || n < int64(least) || n > int64(most) {
			return errors.New("expected a whole number from " + strconv.Itoa(int(least)) + " to " + strconv.FormatInt(int64(most), 10))
		}
		return nil
	})
}

// limit takes a number from 1, and shows the target's value as its default.
func limit[T int | int64](g group, target *T, name, usage string) {
	number(g, target, name, *target, 1, math.MaxInt64>>8, usage)
}

func (g group) duration(target *time.Duration, name string, fallback, unit time.Duration, usage string) {
	g.add(name, "number", strconv.FormatInt(int64(fallback/unit), 10), usage, func(text string) error {
		n, err := strconv.ParseFloat(text, 64)
		if *target = time.Duration(n * float64(unit)); err != nil || !(n >= 0 && n <= math.MaxInt32) {
			return errors.New("expected a number from 0, without a unit")
		}
		return nil
	})
}

// asTritonReads rewrites arguments for what tritonserver takes and pflag does not: a boolean's
// value as the next argument, and a flag cut short, as in --model-repo.
func asTritonReads(flags *pflag.FlagSet, args []string) (result []string) {
	for i := 0; i < len(args); i++ {
		word, isFlag := strings.CutPrefix(args[i], "--")
		if !isFlag || word == "" {
			result = append(result, args[i])
			continue
		}
		name, rest, joined := strings.Cut(word, "=")
		flag := resolve(flags, name)
		switch {
		case flag == nil:
			result = append(result, args[i])
		case joined:
			result = append(result, "--"+flag.Name+"="+rest)
		case i+1 < len(args) && (flag.NoOptDefVal == "" || isBool(args[i+1])):
			i++
			result = append(result, "--"+flag.Name+"="+args[i])
		default:
			result = append(result, "--"+flag.Name)
		}
	}
	return result
}

func isBool(text string) bool {
	_, ok := parseBool(text)
	return ok
}

// resolve finds a flag by its name, or by a start of it that leaves no doubt. Short starts are
// left alone, since they are the flags of subcommands.
func resolve(flags *pflag.FlagSet, name string) *pflag.Flag {
	var matches []*pflag.Flag
	flags.VisitAll(func(flag *pflag.Flag) {
		if strings.Contains(name, "-") && strings.HasPrefix(flag.Name, name) {
			matches = append(matches, flag)
		}
	})
	if len(matches) == 1 {
		return matches[0]
	}
	return flags.Lookup(name)
}
