package s3

import (
	"context"
	"crypto/sha256"
	"encoding/xml"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// A store is a bucket that, unlike SeaweedFS in test/integration, holds any key and fails on cue.
// An object's content is the cue.
type store struct {
	mu      sync.Mutex // Guards the fields below.
	objects map[string]string
	fetched []string
	// serve, if set, answers for the objects.
	serve http.HandlerFunc
}

func (s *store) set(objects map[string]string) (fetched []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fetched, s.objects, s.fetched = s.fetched, objects, nil
	slices.Sort(fetched)
	return fetched
}

func etag(content string) string { return fmt.Sprintf(`"%.8x"`, sha256.Sum256([]byte(content))) }

func (s *store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	key := strings.TrimPrefix(r.URL.Path, "/bucket/")
	s.mu.Lock()
	objects, serve := s.objects, s.serve
	if key != "" {
		s.fetched = append(s.fetched, key)
	}
	s.mu.Unlock()
	if key == "" {
		writeListing(w, objects, r.FormValue("prefix"), r.FormValue("delimiter") != "")
		return
	}
	w.Header().Set("ETag", etag(objects[key]))
	if serve != nil {
		serve(w, r)
		return
	}
	switch objects[key] {
	case "cut", "stall":
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		w.Header().Set("Content-Length", "1000")
		fmt.Fprint(w, "p")
		if w.(http.Flusher).Flush(); objects[key] == "stall" {
			<-r.Context().Done()
		}
	case "replaced":
		w.Header().Set("ETag", etag("newer"))
		fallthrough
	default:
		http.ServeContent(w, r, "", time.Now(), strings.NewReader(objects[key]))
	}
}

func writeListing(w http.ResponseWriter, objects map[string]string, prefix string, delimited bool) {
	type entry struct {
		Key, ETag, Prefix string `xml:",omitempty"`
		Size              int
	}
	var result struct {
		XMLName                  xml.Name `xml:"ListBucketResult"`
		Contents, CommonPrefixes []entry
	}
	for key, content := range objects {
		rest, ok := strings.CutPrefix(key, prefix)
		if folder, _, deeper := strings.Cut(rest, "/"); ok && deeper && delimited {
			result.CommonPrefixes = append(result.CommonPrefixes, entry{Prefix: prefix + folder + "/"})
		} else if ok {
			result.Contents = append(result.Contents, entry{Key: key, ETag: etag(content), Size: len(content)})
		}
	}
	_ = xml.NewEncoder(w).Encode(result)
}

// open returns a repository at bucket/repo, and the folder that holds its cache and nothing else.
func open(t *testing.T, objects map[string]string) (*Source, *store, string) {
	for key, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_REGION": "us-east-1",
	} {
		t.Setenv(key, value)
	}
	bucket, root := &store{objects: objects}, t.TempDir()
	server := httptest.NewServer(bucket)
	t.Cleanup(server.Close)
	source, err := Open("s3://"+server.URL+"/bucket/repo", root)
	if err != nil {
		t.Fatal(err)
	}
	return source, bucket, root
}

// tree returns the files under dir, and the folders that are empty.
func tree(t *testing.T, dir string) map[string]string {
	found := map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if delete(found, filepath.Dir(path)+"/"); err != nil || entry.IsDir() {
			found[path+"/"] = ""
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, path))
		found[path] = string(content)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func fetch(t *testing.T, source *Source, name string, want map[string]string) string {
	t.Helper()
	dir, err := source.Fetch(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, tree(t, dir)); diff != "" {
		t.Fatalf("the copy of %s differs:\n%s", name, diff)
	}
	return dir
}

func inModel(files map[string]string) map[string]string {
	objects := map[string]string{}
	for path, content := range files {
		objects["repo/m/"+path] = content
	}
	return objects
}

func wantError(t *testing.T, err error, mention string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), mention) {
		t.Fatalf("got the error %v, want one that mentions %q", err, mention)
	}
}

func TestAddresses(t *testing.T) {
	for _, c := range []struct {
		address, endpoint string
		want              location
	}{
		{"s3://bucket", "", location{"s3.amazonaws.com", true, "bucket", ""}},
		{"s3://bucket/a//b/", "", location{"s3.amazonaws.com", true, "bucket", "a/b/"}},
		{"s3://bucket/a", "http://store:9000/", location{"store:9000", false, "bucket", "a/"}},
		{"s3://store:9000/bucket/a", "https://other", location{"store:9000", false, "bucket", "a/"}},
		{"s3://[::1]:9000/bucket", "", location{"[::1]:9000", false, "bucket", ""}},
		{"s3://http://store:9000/bucket/a", "", location{"store:9000", false, "bucket", "a/"}},
		{"s3://https://store/bucket/a", "", location{"store", true, "bucket", "a/"}},
	} {
		if got, err := parse(c.address, c.endpoint); err != nil || got != c.want {
			t.Errorf("%s: got %v, %v; want %v", c.address, got, err, c.want)
		}
	}
	for _, c := range [][3]string{
		{"s3://", "", "no bucket"}, {"s3:///models", "", "no bucket"}, {"s3://store:9000", "", "BUCKET"},
		{"s3://store:port/bucket", "", "host is not valid"}, {"s3://bucket", "store:9000", "AWS_ENDPOINT_URL"},
	} {
		_, err := parse(c[0], c[1])
		wantError(t, err, c[2])
	}
}

func TestCopyFollowsTheBucketAndFetchesOnlyWhatChanged(t *testing.T) {
	source, bucket, _ := open(t, nil)
	for _, step := range []struct {
		files   map[string]string
		fetched []string
	}{
		{map[string]string{"a": "1", "1/b é+%": "2", "2/": ""}, []string{"repo/m/1/b é+%", "repo/m/a"}},
		{map[string]string{"a": "1", "1/b é+%": "2", "2/": ""}, nil},
		{map[string]string{"a": "3", "1/b é+%": "2"}, []string{"repo/m/a"}},
		{map[string]string{"a/now/a/folder": "4", "1": "now a file"}, []string{"repo/m/1", "repo/m/a/now/a/folder"}},
	} {
		bucket.set(inModel(step.files))
		fetch(t, source, "m", step.files)
		if got := bucket.set(nil); !slices.Equal(got, step.fetched) {
			t.Errorf("fetched %q, want %q", got, step.fetched)
		}
	}
}

func TestFolderMarkersOfAnyToolAreFolders(t *testing.T) {
	source, _, _ := open(t, inModel(map[string]string{"": "", "1": "", "1/model": "x", "2": "", "2/": ""}))
	fetch(t, source, "m", map[string]string{"1/model": "x", "2/": ""})
}

func TestModelsWithRelatedNamesStayApart(t *testing.T) {
	source, _, _ := open(t, map[string]string{"repo/m/a": "1", "repo/m.json/a": "2"})
	fetch(t, source, "m", map[string]string{"a": "1"})
	fetch(t, source, "m.json", map[string]string{"a": "2"})
}

func TestFailedFetchChangesNothingButItsDownloads(t *testing.T) {
	for _, c := range []struct{ key, content, mention string }{
		{"../out", "x", "not a plain path"}, {"1/../../../../../out", "x", "not a plain path"}, {"../", "", "not a plain path"},
		{"/rooted", "x", "not a plain path"}, {".", "x", "not a plain path"}, {"1//model", "x", "not a plain path"},
		{"1", "x", "both a file and a folder"},
		{"big", "cut", "EOF"}, {"big", "replaced", "pre-conditions"}, {"big", "stall", "has sent nothing"},
	} {
		t.Run(c.key+" "+c.content, func(t *testing.T) {
			source, bucket, root := open(t, inModel(map[string]string{"1/model": "old"}))
			fetch(t, source, "m", map[string]string{"1/model": "old"})
			before := tree(t, root)
			bucket.set(inModel(map[string]string{"1/model": "new", c.key: c.content}))
			impatient := *source
			if c.content == "stall" {
				impatient.patience = 500 * time.Millisecond
			}
			_, err := impatient.Fetch(t.Context(), "m")
			wantError(t, err, c.mention)
			after := tree(t, root)
			for _, files := range []map[string]string{before, after} {
				maps.DeleteFunc(files, func(path, _ string) bool { return strings.Contains(path, "/work/") })
			}
			if !maps.Equal(before, after) {
				t.Errorf("the cache changed:\n%s", cmp.Diff(before, after))
			}
			bucket.set(inModel(map[string]string{"1/model": "new"}))
			fetch(t, source, "m", map[string]string{"1/model": "new"})
			if left := tree(t, source.cache.path("work", "")); !maps.Equal(left, map[string]string{"./": ""}) {
				t.Errorf("downloads are left: %v", left)
			}
		})
	}
}

// A cutWriter passes on only so many bytes of a body.
type cutWriter struct {
	http.ResponseWriter
	left int
}

func (c *cutWriter) Write(data []byte) (int, error) {
	n, err := c.ResponseWriter.Write(data[:min(len(data), c.left)])
	c.left -= n
	return n, err
}

// breakAfter ends each of the next answers after so many bytes, and returns the ranges that were asked for.
func (s *store) breakAfter(content string, ranges bool, sizes ...int) func() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var asked []string
	s.serve = func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if asked = append(asked, r.Header.Get("Range")); len(sizes) > 0 {
			w, sizes = &cutWriter{w, sizes[0]}, sizes[1:]
		}
		if !ranges {
			r.Header.Del("Range")
		}
		http.ServeContent(w, r, "", time.Now(), strings.NewReader(content))
	}
	return func() []string {
		s.mu.Lock()
		defer s.mu.Unlock()
		return asked
	}
}

func TestBrokenDownloadResumes(t *testing.T) {
	for _, c := range []struct {
		name, later string
		ranges      bool
		want        []string
	}{
		{"where it stopped", "0123456789", true, []string{"bytes=5-"}},
		{"from a store without ranges", "0123456789", false, []string{"bytes=5-"}},
		{"only the same object", "abcdefghij", true, []string{""}},
	} {
		t.Run(c.name, func(t *testing.T) {
			source, bucket, _ := open(t, inModel(map[string]string{"a": "0123456789"}))
			asked := bucket.breakAfter("0123456789", true, 3, 2, 0)
			_, err := source.Fetch(t.Context(), "m")
			wantError(t, err, "EOF")
			if want := []string{"", "bytes=3-", "bytes=5-"}; !slices.Equal(asked(), want) {
				t.Errorf("the first fetch asked for %q, want %q", asked(), want)
			}
			bucket.set(inModel(map[string]string{"a": c.later}))
			asked = bucket.breakAfter(c.later, c.ranges)
			fetch(t, source, "m", map[string]string{"a": c.later})
			if !slices.Equal(asked(), c.want) {
				t.Errorf("the second fetch asked for %q, want %q", asked(), c.want)
			}
		})
	}
}

func TestCacheOfTheFirstReleaseOpensWhole(t *testing.T) {
	source, bucket, _ := open(t, inModel(map[string]string{"1/model": "kept", "new": "fetched"}))
	for path, content := range map[string]string{
		"models/m/1/model": "kept", "records/m": `{"1/model":` + etag("kept") + "}\n", "work/m/0": "stale",
	} {
		path = filepath.Join(string(source.cache), path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	fetch(t, source, "m", map[string]string{"1/model": "kept", "new": "fetched"})
	if got := bucket.set(nil); !slices.Equal(got, []string{"repo/m/new"}) {
		t.Errorf("fetched %q, want only the new file", got)
	}
}

func TestListingNamesAWrongFolder(t *testing.T) {
	source, bucket, _ := open(t, map[string]string{"repository/m/a": "1"})
	_, err := source.List(t.Context())
	wantError(t, err, `no key that starts with "repo/"`)
	bucket.set(map[string]string{"repo/config.pbtxt": "1", "repo/1/model": "2"})
	_, err = source.List(t.Context())
	wantError(t, err, "folder of one model")
	bucket.set(map[string]string{"repo/": ""})
	if names, err := source.List(t.Context()); len(names) > 0 || err != nil {
		t.Errorf("an empty folder gave %q, %v", names, err)
	}
}

func TestCopyOfADeletedModelIsDropped(t *testing.T) {
	source, bucket, _ := open(t, map[string]string{"repo/gone/a": "1", "repo/kept/a": "2"})
	stale := time.Now()
	gone, kept := fetch(t, source, "gone", map[string]string{"a": "1"}), fetch(t, source, "kept", map[string]string{"a": "2"})
	source.cache.prune(nil, stale.Add(-time.Second))
	if _, err := os.Stat(gone); err != nil {
		t.Errorf("a listing from before the fetch removed the copy: %v", err)
	}
	bucket.set(map[string]string{"repo/kept/a": "2", "repo/README.md": "3"})
	if names, err := source.List(t.Context()); !slices.Equal(names, []string{"kept"}) {
		t.Fatalf("listed %q, %v", names, err)
	}
	if _, err := os.Stat(gone); !errors.Is(err, fs.ErrNotExist) || len(tree(t, kept)) != 1 {
		t.Errorf("the deleted model's copy gives %v, and the other has %v", err, tree(t, kept))
	}
}

func TestServersThatShareACacheFetchOnce(t *testing.T) {
	source, bucket, _ := open(t, inModel(map[string]string{"a": "1"}))
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			if _, err := source.Fetch(t.Context(), "m"); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if fetched := bucket.set(nil); len(fetched) != 1 {
		t.Errorf("fetched %q", fetched)
	}
	held, err := source.cache.lock(t.Context(), "m")
	if err != nil {
		t.Fatal(err)
	}
	defer held.unlock()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := source.Fetch(ctx, "m"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("waiting for another server's lock ended with %v", err)
	}
}

func TestTritonsCredentialFileIsRefusedByName(t *testing.T) {
	t.Setenv("TRITON_CLOUD_CREDENTIAL_PATH", "credentials.json")
	_, err := Open("s3://127.0.0.1:1/bucket", t.TempDir())
	wantError(t, err, "TRITON_CLOUD_CREDENTIAL_PATH")
}
