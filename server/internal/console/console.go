// Package console holds the page at /ui. The page has no rights of its own: it calls the
// protocol's routes with whatever token its user gives it.
package console

import (
	"cmp"
	"embed"
	"net/http"
	"path"

	"github.com/nerite-server/nerite/backend"
)

//go:embed page
var page embed.FS

var contentTypes = map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

// policy keeps the page offline, and has the browser refuse to turn any text into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Serve sends the file that the route's {file} names, or else the page. Every address in them is
// relative, so that they also work below a proxy's prefix.
func Serve(w http.ResponseWriter, r *http.Request) error {
	name := cmp.Or(r.PathValue("file"), "index.html")
	content, err := page.ReadFile("page/" + name)
	if err != nil {
		return backend.Errorf(backend.NotFound, "Not Found: the console has no file %.200q", name)
	}
	header := w.Header()
	header.Set("Content-Type", contentTypes[path.Ext(name)]+"; charset=utf-8")
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-cache")
	_, _ = w.Write(content) // A client that has left needs no answer.
	return nil
}

// Redirect leads from /ui/ to /ui.
func Redirect(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Location", "../ui")
	w.WriteHeader(http.StatusFound)
	return nil
}
