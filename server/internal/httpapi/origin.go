package httpapi

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"

	"github.com/nerite-server/nerite/backend"
)

// crossOrigin refuses a web page that is neither the server's own nor an allowed one. A browser
// would send a plain POST from such a page without asking. It answers a preflight itself.
func (a *api) crossOrigin(w http.ResponseWriter, r *http.Request) (answered bool, err error) {
	origins := r.Header["Origin"]
	if len(origins) == 0 || a.isOwnOrigin(origins[0], r.Host) {
		return false, nil
	}
	origin, header := origins[0], w.Header()
	header.Add("Vary", "Origin")
	if !slices.Contains(a.options.Origins, origin) && !slices.Contains(a.options.Origins, "*") {
		return false, backend.Errorf(backend.PermissionDenied, "a page from %.200q may not use this server; allow it with --cors-origin", origin)
	}
	header.Set("Access-Control-Allow-Origin", origin)
	header.Set("Access-Control-Expose-Headers", headerLength)
	if r.Method != http.MethodOptions {
		return false, nil
	}
	header.Set("Access-Control-Allow-Methods", "GET, POST")
	header.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	header.Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
	return true, nil
}

func (a *api) isOwnOrigin(origin, host string) bool {
	page, err := url.Parse(origin)
	if err != nil || page.Host != host {
		return false
	}
	// Anybody can point a name of their own at 127.0.0.1.
	_, err = netip.ParseAddr(page.Hostname())
	return !a.options.Loopback || err == nil || page.Hostname() == "localhost"
}
