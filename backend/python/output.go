package python

import (
	"bytes"
	"errors"
	"os"
	"time"
)

const (
	longestLine = 32 << 10
	// partialLineDelay is how long a line that lacks its end is held back.
	partialLineDelay = 100 * time.Millisecond
)

// relayLines passes on what a worker prints, line by line, until the pipe ends or is closed.
func relayLines(pipe *os.File, emit func(string)) {
	buffer := make([]byte, 0, longestLine)
	for {
		n, err := pipe.Read(buffer[len(buffer):cap(buffer)])
		rest := buffer[:len(buffer)+n]
		whole := bytes.LastIndexAny(rest, "\r\n") + 1
		if err != nil || whole == 0 && len(rest) == cap(buffer) {
			whole = len(rest)
		}
		for line := range bytes.FieldsFuncSeq(rest[:whole], func(r rune) bool { return r == '\r' || r == '\n' }) {
			emit(string(line))
		}
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		buffer = append(buffer[:0], rest[whole:]...)
		var deadline time.Time
		if len(buffer) > 0 {
			deadline = time.Now().Add(partialLineDelay)
		}
		_ = pipe.SetReadDeadline(deadline)
	}
}
