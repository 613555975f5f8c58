package repository

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/repository/internal/folder"
)

// settleTime is how long files must stay unchanged before they are taken to be whole.
const settleTime = 200 * time.Millisecond

// A poller follows changes in the sources.
type poller struct {
	*Repository
	complaint string // The latest, so that an outage is logged once.
}

func (r *Repository) newPoller() *poller { return &poller{Repository: r} }

// changes returns the fingerprints that differ from what was last tried. That of a model whose
// folder is gone is zero. A source that cannot be read changes nothing.
func (p *poller) changes() (listing, map[string]folder.Fingerprint) {
	found, err := p.list(p.alive)
	if err != nil {
		p.complain(err)
		return nil, nil
	}
	tried := map[string]folder.Fingerprint{}
	if !p.selective() {
		for name := range found {
			tried[name] = folder.Fingerprint{}
		}
	}
	p.mu.RLock()
	for name, e := range p.entries {
		if !e.override && (e.cause != unwanted || e.failure != nil) {
			tried[name] = e.print
		}
	}
	p.mu.RUnlock()

	changed := map[string]folder.Fingerprint{}
	for name, before := range tried {
		if len(found[name]) == 0 {
			changed[name] = folder.Fingerprint{}
		} else if dir, err := found.fetch(p.alive, name); err != nil {
			p.complain(err)
		} else if now := folder.TakeFingerprint(dir); !now.Equal(before) {
			changed[name] = now
		}
	}
	return found, changed
}

func (p *poller) complain(err error) {
	if err.Error() != p.complaint && p.alive.Err() == nil {
		p.log.Warn("cannot look for changes; the loaded models keep serving", zap.Error(err))
	}
	p.complaint = err.Error()
}

func (p *poller) poll() {
	_, first := p.changes()
	if len(first) == 0 || !p.sleep(settleTime) {
		return
	}
	found, second := p.changes()
	var names []string
	for name, print := range second {
		if earlier, ok := first[name]; !ok || !earlier.Equal(print) {
			continue
		}
		if len(found[name]) > 0 {
			names = append(names, name)
		} else if p.unload(p.alive, name, false, func(*entry) bool { return true }) == nil {
			p.log.Info("the folder is gone", zap.String("model", name))
		}
	}
	if len(names) == 0 {
		return
	}
	// Each failure is logged and shown in the index.
	pass := p.newPass(found)
	_ = pass.loadAll(p.alive, names, p.pollCause(), nil)
	_ = pass.loadAll(p.alive, p.dependentsOf(names), p.pollCause(), nil)
}

// pollCause leaves a model's cause as it is wherever causes matter.
func (p *poller) pollCause() cause {
	if p.selective() {
		return demanded
	}
	return requested
}

// dependentsOf returns the ensembles that the change of these models may have mended or broken.
func (p *poller) dependentsOf(changed []string) (names []string) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for name, e := range p.entries {
		mayMend := e.failure != nil && len(e.needs) > 0
		if !e.override && (mayMend || len(e.served) > 0 && slices.ContainsFunc(e.needs, func(step string) bool { return slices.Contains(changed, step) })) {
			names = append(names, name)
		}
	}
	return names
}
