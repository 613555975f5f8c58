// Package hub fetches ONNX models from Hugging Face into a model repository.
package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nerite-server/nerite/internal/textfile"
	"github.com/nerite-server/nerite/internal/version"
)

// A Client talks to one hub.
type Client struct {
	// Waiting, if set, is told before each wait for the hub's rate limit.
	Waiting func(reason error, wait time.Duration)

	endpoint *url.URL
	token    string
	// cache is that of Hugging Face's own tools. It is only read.
	cache   string
	offline bool
	// listTime and stallTime bound the wait for a listing, and for the next bytes of a file.
	listTime, stallTime time.Duration
	http                *http.Client
}

// Enabled reports whether one of the hub's switches, such as HF_HUB_OFFLINE, is on.
func Enabled(variable string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv(variable)))
}

// FromEnvironment returns the client that the hub's usual variables describe.
func FromEnvironment() (*Client, error) {
	address := cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co")
	endpoint, err := url.Parse(strings.TrimRight(address, "/"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, fmt.Errorf("HF_ENDPOINT is %q; expected an address such as https://huggingface.co", address)
	}
	user, _ := os.UserHomeDir() // Without one there is no token or cache to find.
	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(user, ".cache")), "huggingface"))
	c := &Client{endpoint: endpoint, offline: Enabled("HF_HUB_OFFLINE"), cache: cmp.Or(os.Getenv("HF_HUB_CACHE"), filepath.Join(home, "hub"))}
	if !Enabled("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		saved, _ := textfile.Read(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token"))) // Most models need none.
		c.token = strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"), saved))
	}
	c.http = &http.Client{CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if !c.isOwn(next.URL) {
			next.Header.Del("Authorization")
		}
		if len(via) >= 10 {
			return errors.New("too many redirects")
		}
		return nil
	}}
	var listErr error
	c.listTime, listErr = seconds("HF_HUB_ETAG_TIMEOUT")
	c.stallTime, err = seconds("HF_HUB_DOWNLOAD_TIMEOUT")
	return c, cmp.Or(listErr, err)
}

func seconds(variable string) (time.Duration, error) {
	text := cmp.Or(os.Getenv(variable), "10")
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || !(n > 0) {
		return 0, fmt.Errorf("%s is %q; expected a number of seconds", variable, text)
	}
	return time.Duration(min(n, 1e9) * float64(time.Second)), nil
}

func (c *Client) isOwn(address *url.URL) bool {
	return address.Scheme == c.endpoint.Scheme && address.Host == c.endpoint.Host
}

// A refusal is an answer that trying again would not change.
type refusal struct{ error }

// get asks for a resource from a byte on. The caller closes the body.
func (c *Client) get(ctx context.Context, address string, from int64) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "nerite/"+version.Number)
	if c.token != "" && c.isOwn(request.URL) {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	if from > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", from))
	}
	response, err := c.http.Do(request)
	if err != nil || response.StatusCode == http.StatusOK || response.StatusCode == http.StatusPartialContent {
		return response, err
	}
	response.Body.Close()
	err = fmt.Errorf("%s answered %s", c.endpoint.Host, response.Status)
	switch code := response.StatusCode; {
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return nil, refusal{fmt.Errorf("%w; check the name, and for a private or gated model accept its terms and set HF_TOKEN", err)}
	case code == http.StatusNotFound:
		return nil, refusal{fmt.Errorf("%w; check the name and the revision", err)}
	case code == http.StatusTooManyRequests:
		return nil, rateLimit{err, askedWait(response.Header, time.Now())}
	case code < http.StatusInternalServerError:
		return nil, refusal{err}
	}
	return nil, err
}

// A file is one of a model's on the hub.
type file struct {
	path string
	size int64
	// sum is a SHA-256 of the content, or else its SHA-1 as a Git blob.
	sum string
}

var (
	checksum = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
	nextPage = regexp.MustCompile(`<([^>]+)>;\s*rel="next"`)
)

// list returns the commit that a revision stands for, and its files.
func (c *Client) list(ctx context.Context, model, revision string) (commit string, files []file, err error) {
	if c.offline {
		return c.listCache(model, revision)
	}
	api := c.endpoint.String() + "/api/models/" + model
	var info struct{ SHA string }
	if _, err := c.getJSON(ctx, api+"/revision/"+url.PathEscape(revision), &info); err != nil {
		return "", nil, err
	}
	for page := api + "/tree/" + url.PathEscape(info.SHA) + "?recursive=true"; page != ""; {
		var entries []struct {
			Type, Path, OID string
			Size            int64
			LFS             struct{ OID string }
		}
		if page, err = c.getJSON(ctx, page, &entries); err != nil {
			return "", nil, err
		}
		for _, entry := range entries {
			if entry.Type == "file" {
				files = append(files, file{entry.Path, entry.Size, cmp.Or(entry.LFS.OID, entry.OID)})
			}
		}
	}
	return info.SHA, files, nil
}

// getJSON returns the address of the next page, if there is one.
func (c *Client) getJSON(ctx context.Context, address string, value any) (next string, err error) {
	err = c.patiently(ctx, func() error {
		next, err = c.tryJSON(ctx, address, value)
		return err
	})
	return next, err
}

func (c *Client) tryJSON(ctx context.Context, address string, value any) (next string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.listTime, fmt.Errorf("no answer within HF_HUB_ETAG_TIMEOUT, %v", c.listTime))
	defer cancel()
	response, err := c.get(ctx, address, 0)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(io.LimitReader(response.Body, 64<<20)).Decode(value); err != nil {
		return "", fmt.Errorf("%s does not answer as a model hub does: %w", c.endpoint.Host, err)
	}
	if found := nextPage.FindStringSubmatch(response.Header.Get("Link")); found != nil {
		next = found[1]
	}
	return next, nil
}

func (c *Client) cacheOf(model string) string {
	return filepath.Join(c.cache, "models--"+strings.ReplaceAll(model, "/", "--"))
}

// listCache reads a snapshot, whose files are links to blobs that are named by their checksums.
func (c *Client) listCache(model, revision string) (commit string, files []file, err error) {
	saved, _ := os.ReadFile(filepath.Join(c.cacheOf(model), "refs", revision)) // A commit has no entry there.
	commit = cmp.Or(strings.TrimSpace(string(saved)), revision)
	snapshot := filepath.Join(c.cacheOf(model), "snapshots", commit)
	err = filepath.WalkDir(snapshot, func(path string, _ os.DirEntry, err error) error {
		blob, _ := os.Readlink(path)
		if info, _ := os.Stat(path); blob != "" && info != nil {
			files = append(files, file{filepath.ToSlash(path[len(snapshot)+1:]), info.Size(), filepath.Base(blob)})
		}
		return err
	})
	if err != nil {
		err = fmt.Errorf("HF_HUB_OFFLINE is set, and the cache does not hold the model: %w", err)
	}
	return commit, files, err
}
