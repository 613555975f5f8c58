package v2json

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestFloat32IsWrittenAsStrconvWritesIt(t *testing.T) {
	var got, want []byte
	compare := func(value float32) {
		got, want = appendFloat32(got[:0], value), appendFloat(want[:0], float64(value), 32)
		if string(got) != string(want) {
			t.Fatalf("wrote %s, want %s", got, want)
		}
	}
	for bits := uint64(0); bits <= math.MaxUint32; bits += 20011 {
		compare(math.Float32frombits(uint32(bits)))
	}
	for i := range 20000 { // Short decimals, and ties.
		compare(float32(i) / 1000)
		compare(float32(i) * 100)
		compare(-1<<20 - float32(i)/8)
	}
}

func BenchmarkFloat32(b *testing.B) {
	values, random := make([]float32, 1000), rand.New(rand.NewPCG(1, 2))
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	for name, write := range map[string]func([]byte, float32) []byte{
		"own": appendFloat32, "strconv": func(b []byte, value float32) []byte { return appendFloat(b, float64(value), 32) },
	} {
		b.Run(name, func(b *testing.B) {
			for text := []byte{}; b.Loop(); text = text[:0] {
				for _, value := range values {
					text = write(text, value)
				}
			}
		})
	}
}
