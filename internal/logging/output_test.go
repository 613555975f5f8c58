package logging

import (
	"bytes"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
)

func TestStalledReaderLosesWholeLinesAndTheyAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		out := NewOutput(writer)
		const lines, width = 3000, 1000
		for i := range lines {
			fmt.Fprintf(out, "%0*d\n", width-1, i)
		}
		if out.Sync() == nil {
			t.Error("Sync claims that a stalled reader has everything")
		}
		go func() {
			_ = out.Sync()
			fmt.Fprintf(out, "%0*d\n", width-1, lines)
			writer.CloseWithError(out.Sync())
		}()
		text, err := io.ReadAll(reader)
		got := bytes.Split(bytes.TrimSpace(text), []byte("\n"))
		if dropped := int(out.dropped.Load()); err != nil || dropped == 0 || len(got)+dropped != lines+1 {
			t.Fatalf("%d lines came and %d were dropped, of %d: %v", len(got), dropped, lines+1, err)
		}
		for i := 1; i < len(got); i++ {
			if len(got[i]) != width-1 || bytes.Compare(got[i-1], got[i]) >= 0 {
				t.Fatalf("line %d is cut or out of order: %s", i, got[i])
			}
		}
	})
}

func TestLinesForAClosedReaderAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		reader.Close()
		out := NewOutput(writer)
		fmt.Fprint(out, "one\ntwo\n")
		if err := out.Sync(); err != nil || out.dropped.Load() != 2 {
			t.Errorf("%d lines were dropped, want 2: %v", out.dropped.Load(), err)
		}
	})
}
