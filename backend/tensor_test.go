package backend

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"testing"
	"unsafe"
)

func TestElementsRefusesWhatCouldOverflow(t *testing.T) {
	for _, c := range []struct {
		shape []int64
		count int64
		ok    bool
	}{
		{nil, 1, true}, {[]int64{2, 3}, 6, true}, {[]int64{5, 0, 7}, 0, true},
		{[]int64{-1}, 0, false}, {[]int64{0, -1}, 0, false}, {[]int64{1 << 32, 1 << 32}, 0, false},
		{[]int64{math.MaxInt64 / 4}, 0, false}, {[]int64{0, 1 << 40, 1 << 40}, 0, false},
	} {
		if count, ok := Elements(c.shape); count != c.count || ok != c.ok {
			t.Errorf("Elements(%v) = %d, %v; want %d, %v", c.shape, count, ok, c.count, c.ok)
		}
	}
}

func TestValuesReadsUnalignedBytes(t *testing.T) {
	want := []int64{1, -2, math.MaxInt64}
	tensor := NewTensor("x", []int64{3}, want)
	tensor.Data = append(make([]byte, 1, 64), tensor.Data...)[1:]
	if got := Values[int64](&tensor); !slices.Equal(got, want) || tensor.Type != Int64 {
		t.Errorf("got %v %v, want INT64 %v", tensor.Type, got, want)
	}
}

func TestLastHolderFreesABuffer(t *testing.T) {
	freed := 0
	tensors := []Tensor{{Buffer: WrapBuffer(nil, func() { freed++ })}, {}}
	Retain(tensors)
	if Release(tensors); freed != 0 {
		t.Fatal("freed with a holder left")
	}
	if Release(tensors); freed != 1 {
		t.Fatalf("freed %d times, want once", freed)
	}
}

func TestPooledBuffersAreAligned(t *testing.T) {
	for _, size := range []int{1, 63, 64, 65, 1000, 5000, 40000, 1 << 20} {
		for range 4 {
			data := NewBuffer(size).Bytes()
			if address := uintptr(unsafe.Pointer(&data[0])); address%64 != 0 || len(data) != size {
				t.Errorf("NewBuffer(%d) has %d bytes at %#x", size, len(data), address)
			}
		}
	}
}

func TestCodeOfTakesTheOutermost(t *testing.T) {
	inner := Errorf(NotFound, "inner")
	for err, want := range map[error]Code{
		fmt.Errorf("step: %w", inner):              NotFound,
		Errorf(Unavailable, "load: %w", inner):     Unavailable,
		fmt.Errorf("run: %w", context.Canceled):    Cancelled,
		fmt.Errorf("%w", context.DeadlineExceeded): DeadlineExceeded,
		fmt.Errorf("plain"):                        Internal,
	} {
		if got := CodeOf(err); got != want {
			t.Errorf("CodeOf(%v) = %v, want %v", err, got, want)
		}
	}
}

func FuzzStringElements(f *testing.F) {
	f.Add(NewStrings("", nil, []string{"a", "", "a\x00b"}).Data, int64(3))
	f.Add([]byte{9, 0, 0, 0, 'a'}, int64(1))
	f.Add([]byte{255, 255, 255, 255}, int64(1))
	f.Fuzz(func(t *testing.T, data []byte, count int64) {
		tensor := Tensor{Type: Bytes, Shape: []int64{count}, Data: data}
		items := tensor.Strings()
		again := NewStrings("", nil, items).Data
		if !bytes.HasPrefix(data, again) {
			t.Fatalf("the elements %q are not those of %q", items, data)
		}
		whole := len(again) == len(data) && int64(len(items)) == count
		if err := tensor.Check(); (err == nil) != whole {
			t.Fatalf("Check of %q as %d elements: %v", data, count, err)
		}
	})
}
