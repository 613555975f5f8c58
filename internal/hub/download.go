package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

// mostFailures is how many tries in a row may bring nothing.
const mostFailures = 3

// matches reports whether the file at a path has this content.
func (f file) matches(path string) bool {
	content, err := os.Open(path)
	if err != nil {
		return false
	}
	defer content.Close()
	if info, err := content.Stat(); err != nil || info.Size() != f.size {
		return false
	}
	sum := sha256.New()
	if len(f.sum) == 2*sha1.Size {
		sum = sha1.New()
		fmt.Fprintf(sum, "blob %d\x00", f.size)
	}
	_, err = io.Copy(sum, content)
	return err == nil && hex.EncodeToString(sum.Sum(nil)) == f.sum
}

// A download is a file on its way. What has arrived is kept for the next try.
type download struct {
	file
	address  string
	part     *os.File
	have     int64
	progress Progress
}

func (d *download) Write(data []byte) (int, error) {
	n, err := d.part.WriteAt(data, d.have)
	d.have += int64(n)
	d.progress(d.path, d.have, d.size)
	if err != nil {
		return n, refusal{err}
	}
	return n, nil
}

// fetch completes the file at a path, from the first of the copies that is intact or else from the hub.
func (c *Client) fetch(ctx context.Context, d *download, path string, copies []string) (err error) {
	if d.part, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, d.part.Close()) }()
	if d.have, err = d.part.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	for _, other := range copies {
		if d.have < d.size && d.matches(other) {
			err = d.copy(other)
		}
	}
	if d.have < d.size && c.offline {
		return cmp.Or(err, fmt.Errorf("HF_HUB_OFFLINE is set, and the cache has no intact copy of %s", d.path))
	}
	for failures := 0; d.have < d.size; {
		before := d.have
		if err = c.patiently(ctx, func() error { return c.receive(ctx, d) }); d.have > before {
			failures = 0
		} else {
			failures++
		}
		if _, final := errors.AsType[refusal](err); final || ctx.Err() != nil || failures == mostFailures {
			return fmt.Errorf("%s stopped at %d of %d bytes, and the same command resumes it: %w", d.path, d.have, d.size, cmp.Or(err, io.ErrUnexpectedEOF))
		}
		time.Sleep(time.Duration(failures) * 250 * time.Millisecond)
	}
	if err := d.part.Sync(); err != nil || d.matches(path) {
		return err
	}
	return errors.Join(fmt.Errorf("%s does not have the checksum %s that the hub lists, and was thrown away; try again", filepath.Base(d.path), d.sum), os.Remove(path))
}

func (d *download) copy(path string) error {
	source, err := os.Open(path)
	if err != nil {
		return err
	}
	defer source.Close()
	d.have = 0
	_, err = io.Copy(d, source)
	return err
}

// receive makes one request for the rest of the file.
func (c *Client) receive(ctx context.Context, d *download) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(c.stallTime, func() { cancel(fmt.Errorf("no data within HF_HUB_DOWNLOAD_TIMEOUT, %v", c.stallTime)) })
	defer stall.Stop()
	response, err := c.get(ctx, d.address, d.have)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusPartialContent { // What is here already comes again.
		if _, err := io.CopyN(watchdog{stall, c.stallTime}, response.Body, d.have); err != nil {
			return err
		}
	}
	_, err = io.CopyN(io.MultiWriter(watchdog{stall, c.stallTime}, d), response.Body, d.size-d.have)
	return err
}

// A watchdog puts off a timer for as long as it is written to.
type watchdog struct {
	timer *time.Timer
	limit time.Duration
}

func (w watchdog) Write(data []byte) (int, error) {
	w.timer.Reset(w.limit)
	return len(data), nil
}
