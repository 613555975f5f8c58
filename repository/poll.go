package repository

import (
	"maps"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/repository/internal/folder"
)

const (
	// settleTime is how long files must stay unchanged before they are taken to be whole.
	settleTime = 200 * time.Millisecond
	// remountTime is how long nothing is unloaded after a source has lost all of its models at
	// once, which is more often a remount or a sync than a deletion.
	remountTime = 10 * time.Second
)

// A poller turns changes in the sources into wishes. It never waits for a load.
type poller struct {
	*Repository
	stocked   map[string]bool // The sources that held a model at the latest look.
	keepUntil time.Time
	// checking holds the models whose files are being looked at. Each has its own goroutine,
	// since a source may take long to fetch one.
	checking sync.Map

	mu         sync.Mutex      // Guards the map.
	complaints map[string]bool // So that an outage is logged once.
}

func (r *Repository) newPoller(found listing) *poller {
	return &poller{Repository: r, stocked: found.sources(), complaints: map[string]bool{}}
}

func (p *poller) poll() {
	found, ok := p.look()
	if !ok {
		return
	}
	s := p.snapshot()
	for name := range found {
		v := s[name]
		if v == nil && p.selective() || v != nil && (v.reading || v.overridden || p.selective() && !v.watched) {
			continue
		}
		if _, busy := p.checking.LoadOrStore(name, true); !busy {
			p.background.Go(func() {
				defer p.checking.Delete(name)
				p.check(found, name)
			})
		}
	}
	p.unloadMissing(found)
}

// look lists the sources. One that cannot be read changes nothing.
func (p *poller) look() (listing, bool) {
	found, err := p.list(p.alive)
	if p.complain("", err); err != nil {
		return nil, false
	}
	stocked := found.sources()
	for source := range p.stocked {
		if !stocked[source] {
			p.keepUntil = time.Now().Add(remountTime)
			p.log.Warn("the repository is empty; its models are unloaded unless they come back",
				zap.String("repository", source), zap.Duration("within", remountTime))
		}
	}
	p.stocked = stocked
	return found, true
}

// check wishes for a model whose files have changed and then settled.
func (p *poller) check(found listing, name string) {
	now, err := found.fingerprint(p.alive, name)
	if p.complain(name, err); err != nil {
		return
	}
	v := p.snapshot()[name]
	changed := v == nil || !now.Equal(v.tried)
	if !changed && !v.mayMend || changed && !p.settled(found, name, now) {
		return
	}
	cause := requested
	if p.selective() {
		cause = demanded // The weakest, which leaves the model's as it is.
	}
	p.change(func(o *owner) {
		if e := o.entry(name); !o.stopping && !e.overridden() && (!p.selective() || e.watched()) {
			o.restart(e, found, now)
			o.ask(e, wish{cause: cause, found: found})
		}
	})
}

func (p *poller) settled(found listing, name string, before folder.Fingerprint) bool {
	if !p.sleep(settleTime) {
		return false
	}
	now, err := found.fingerprint(p.alive, name)
	return err == nil && now.Equal(before)
}

// unloadMissing unloads the models whose folders are gone at two looks in a row.
func (p *poller) unloadMissing(found listing) {
	missing := maps.Clone(p.snapshot())
	spare := func(found listing) bool {
		maps.DeleteFunc(missing, func(name string, v *view) bool { return !v.watched || len(found[name]) > 0 })
		return len(missing) == 0 || time.Now().Before(p.keepUntil)
	}
	if spare(found) || !p.sleep(settleTime) {
		return
	}
	if found, ok := p.look(); !ok || spare(found) {
		return
	}
	p.change(func(o *owner) {
		for name := range missing {
			if e := o.entries[name]; e.watched() {
				p.log.Info("the folder is gone", zap.String("model", name))
				o.withdraw(e, false)
			}
		}
	})
}

// complain logs the beginning of an outage of a model's folder, or without a name that of the sources.
func (p *poller) complain(name string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		delete(p.complaints, name)
	} else if !p.complaints[name] && p.alive.Err() == nil {
		p.complaints[name] = true
		p.log.Warn("cannot look for changes; the loaded models keep serving", zap.Error(err))
	}
}
