package v2json

import (
	"math"
	"strconv"
)

var fives = [...]uint64{1, 5, 25, 125, 625, 3125, 15625, 78125, 390625, 1953125, 9765625, 48828125}

// appendFloat32 writes what appendFloat does, the shortest decimal that reads back as the value.
// From about 1e-4 to 8e6, where most elements lie, that takes one exact 64-bit product.
func appendFloat32(b []byte, value float32) []byte {
	const hidden = 1 << 23
	bits := math.Float32bits(value)
	// The size of the value is mantissa / 2^scale. A power of two has a nearer neighbour below.
	mantissa, scale := uint64(bits%hidden+hidden), 150-int(bits>>23&0xff)
	if scale < 1 || scale > 36 || mantissa == hidden {
		return appendFloat(b, float64(value), 32)
	}
	// In units of the last of these decimals, what reads back as the value spans 1 to 10.
	decimals := scale*1233>>12 + 1
	half, shift := fives[decimals], uint(scale+1-decimals)
	exact := 2 * mantissa * half
	digits := (exact + half) >> shift / 10 * 10
	if digits <= (exact-half)>>shift {
		digits = (exact + 1<<(shift-1) - 1 + exact>>shift&1) >> shift // To the nearest, and ties to even.
	}
	for ; decimals > 0 && digits%10 == 0; decimals-- {
		digits /= 10
	}
	if value < 0 {
		b = append(b, '-')
	}
	if decimals == 0 {
		return strconv.AppendUint(b, digits, 10)
	}
	var text [16]byte
	at, rest := len(text), uint32(digits)
	for range decimals {
		at--
		text[at], rest = '0'+byte(rest%10), rest/10
	}
	at--
	for text[at] = '.'; rest > 0 || text[at] == '.'; rest /= 10 {
		at--
		text[at] = '0' + byte(rest%10)
	}
	return append(b, text[at:]...)
}
