package v2json

import (
	"math"
	"strconv"
)

// A number is digits times a power of ten, as far as they fit, beside its text.
type number struct {
	text     []byte
	digits   uint64
	exponent int
	negative bool
	whole    bool // Written without a fraction or an exponent.
	exact    bool // Digits and exponent say it all.
}

// number reads a number. It reports false and reads nothing if something else comes.
func (s *scanner) number(n *number) bool {
	s.peek()
	text, i := s.text[s.at:], 0
	negative := len(text) > 0 && text[0] == '-'
	if negative {
		i++
	}
	first, digits, exponent := i, uint64(0), 0
	for ; i < len(text) && text[i]-'0' <= 9; i++ {
		digits = digits*10 + uint64(text[i]-'0')
	}
	count, end := i-first, i
	if count == 0 {
		*n = number{}
		start := s.at
		if !s.word("NaN") && !s.word("Infinity") && !s.word("-Infinity") {
			return false
		}
		n.text = s.text[start:s.at]
		return true
	}
	if count > 1 && text[first] == '0' {
		return false
	}
	if i+1 < len(text) && text[i] == '.' && text[i+1]-'0' <= 9 {
		if i++; text[first] == '0' { // Leading zeros take no room.
			count = 0
			for i < len(text) && text[i] == '0' {
				i++
			}
		}
		significant := i
		for ; i < len(text) && text[i]-'0' <= 9; i++ {
			digits = digits*10 + uint64(text[i]-'0')
		}
		count, exponent = count+i-significant, end+1-i
	}
	if i < len(text) && text[i]|0x20 == 'e' {
		power, length := readExponent(text[i+1:])
		if length == 0 {
			return false
		}
		exponent, i = exponent+power, i+1+length
	}
	*n = number{text[:i], digits, exponent, negative, i == end, count <= 19}
	s.at += i
	return true
}

func readExponent(text []byte) (power, length int) {
	i := 0
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		i++
	}
	first := i
	for ; i < len(text) && text[i]-'0' <= 9; i++ {
		power = min(power*10+int(text[i]-'0'), 1<<40)
	}
	if i == first {
		return 0, 0
	}
	if text[0] == '-' {
		power = -power
	}
	return power, i
}

func (n *number) unsigned(bits int) (uint64, bool) {
	if n.whole && !n.exact {
		value, err := strconv.ParseUint(string(n.text), 10, bits)
		return value, err == nil
	}
	return n.digits, n.whole && n.digits>>bits == 0 && (!n.negative || n.digits == 0)
}

func (n *number) signed(bits int) (int64, bool) {
	if n.negative {
		return -int64(n.digits), n.whole && n.exact && n.digits <= 1<<(bits-1)
	}
	return int64(n.digits), n.whole && n.exact && n.digits < 1<<(bits-1)
}

// These powers of ten are exact in a float64.
var powers = [...]float64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22}

// estimate is off by at most two units in the last place, and exact for digits below 2^53.
func (n *number) estimate() (value float64, ok bool) {
	if !n.exact || n.exponent <= -len(powers) || n.exponent >= len(powers) {
		return 0, false
	}
	if value = float64(n.digits); n.exponent < 0 {
		value /= powers[-n.exponent]
	} else {
		value *= powers[n.exponent]
	}
	if n.negative {
		value = -value
	}
	return value, true
}

// float64 and float32 round correctly, and report false for a number beyond their range.
func (n *number) float64() (float64, bool) {
	if value, ok := n.estimate(); ok && n.digits < 1<<53 {
		return value, true
	}
	value, err := strconv.ParseFloat(string(n.text), 64)
	return value, err == nil
}

func (n *number) float32() (float32, bool) {
	if value, ok := n.estimate(); ok && math.Abs(value) <= math.MaxFloat32 {
		// The estimate's error matters only next to the midpoint between two float32s.
		const dropped, midpoint, margin = 1<<29 - 1, 1 << 28, 4
		if math.Float64bits(value)&dropped-(midpoint-margin) > 2*margin {
			return float32(value), true
		}
	}
	value, err := strconv.ParseFloat(string(n.text), 32)
	return float32(value), err == nil
}
