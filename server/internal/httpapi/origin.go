package httpapi

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend"
)

// crossOrigin refuses a web page that is neither the server's own nor an allowed one. A browser
// would send a plain POST from such a page without asking. It answers a preflight itself.
func (a *api) crossOrigin(w http.ResponseWriter, r *http.Request) (answered bool, err error) {
	origins := r.Header["Origin"]
	if len(origins) == 0 || isOwnOrigin(origins[0], r.Host) {
		return false, nil
	}
	origin, header := origins[0], w.Header()
	header.Add("Vary", "Origin")
	allows := func(allowed string) bool {
		return allowed == "*" || strings.EqualFold(strings.TrimSuffix(allowed, "/"), origin)
	}
	if !slices.ContainsFunc(a.origins, allows) {
		return false, backend.Errorf(backend.PermissionDenied, "a page from %.200q may not use this server; allow it with --cors-origin", origin)
	}
	header.Set("Access-Control-Allow-Origin", origin)
	header.Set("Access-Control-Expose-Headers", headerLength+", "+idHeader+", "+timingHeader)
	if r.Method != http.MethodOptions {
		return false, nil
	}
	header.Set("Access-Control-Allow-Methods", "GET, POST")
	header.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	header.Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
	return true, nil
}

// isOwnOrigin reports whether the page came from this very address, as it can through a proxy.
// Anybody can point a name of their own at the server, so a name counts only with a certificate.
func isOwnOrigin(origin, host string) bool {
	page, err := url.Parse(origin)
	if err != nil || page.Host != host {
		return false
	}
	_, err = netip.ParseAddr(page.Hostname())
	return err == nil || page.Hostname() == "localhost" || page.Scheme == "https"
}
