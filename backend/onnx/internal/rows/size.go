package rows

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// A size is a whole number that is known as a product: a constant times some symbols. Sizes that
// are == are equal in every run. Only the batch symbol depends on how many requests share the run.
type size struct {
	constant int64
	// symbols holds one rune for each factor, in order.
	symbols string
}

const (
	batchSymbol = 'B'
	// firstSymbol begins the other symbols. An even one stands for a length, which cannot be
	// negative, and an odd one for any number at all.
	firstSymbol = 0x10000
	// huge stands for every number from it upwards, such as the end of a slice that has none.
	huge = 1 << 31
)

var (
	zero  = size{}
	one   = fixed(1)
	batch = size{1, string(batchSymbol)}
)

func fixed(n int64) size { return size{constant: n} }

func (s size) known() bool   { return s.symbols == "" }
func (s size) batched() bool { return strings.ContainsRune(s.symbols, batchSymbol) }

// length reports whether the size is sure to be a whole number that is not negative.
func (s size) length() bool {
	return s.constant >= 0 && !strings.ContainsFunc(s.symbols, func(r rune) bool { return r >= firstSymbol && r%2 == 1 })
}

// number returns a size that must be known.
func (s size) number() int64 {
	need(s.known())
	return s.constant
}

func product(factors ...size) size {
	const mostSymbols = 16
	constant, symbols := 1.0, []rune{}
	for _, f := range factors {
		constant, symbols = constant*float64(f.constant), append(symbols, []rune(f.symbols)...)
	}
	if constant == 0 {
		return zero
	}
	need(math.Abs(constant) < 1<<53 && len(symbols) <= mostSymbols)
	slices.Sort(symbols)
	return size{int64(constant), string(symbols)}
}

// over returns the quotient, if the division is sure to leave no remainder.
func (s size) over(divisor size) (quotient size, ok bool) {
	if divisor.constant == 0 || s.constant%divisor.constant != 0 || !divisor.length() {
		return zero, false
	}
	for _, symbol := range divisor.symbols {
		before, after, found := strings.Cut(s.symbols, string(symbol))
		if !found {
			return zero, false
		}
		s.symbols = before + after
	}
	return size{s.constant / divisor.constant, s.symbols}, true
}

// symbols gives names to the sizes that only a run can tell.
type symbols struct {
	count int32
	named map[string]size
	// limits holds, for a length that was cut to at most some other, that other.
	limits map[size]size
}

// someLength returns a length that equals no other.
func (s *symbols) someLength() size {
	s.count++
	need(firstSymbol+2*s.count < 0x10ffff)
	return size{1, string(firstSymbol + 2*s.count)}
}

// someNumber returns a number of which nothing is known, but that it is the same for every row.
func (s *symbols) someNumber() size {
	s.someLength()
	return size{1, string(firstSymbol + 2*s.count + 1)}
}

// derived returns the length that a formula gives for these arguments, which is the same each time.
func (s *symbols) derived(formula string, arguments ...size) size {
	need(!slices.ContainsFunc(arguments, size.batched))
	key := fmt.Sprint(formula, arguments)
	if _, ok := s.named[key]; !ok {
		s.named[key] = s.someLength()
	}
	return s.named[key]
}

// sum adds lengths.
func (s *symbols) sum(a, b size) size {
	switch {
	case a == zero:
		return b
	case b == zero:
		return a
	case a.symbols == b.symbols && a.constant+b.constant != 0:
		return size{a.constant + b.constant, a.symbols}
	case a.symbols == b.symbols:
		return zero
	}
	return s.derived("sum", a, b)
}

// fromFloat returns a number of the file as a size.
func (s *symbols) fromFloat(number float64) size {
	if number != math.Trunc(number) {
		return s.someNumber()
	}
	return fixed(int64(max(-huge, min(number, huge))))
}
