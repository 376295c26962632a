package dialecttest

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/replicate/replicate"
)

// size returns n, or a twentieth of it in a short run.
func (t *test) size(n int) int {
	if testing.Short() || t.Slow {
		return max(1, n/20)
	}
	return n
}

var everyAction = []string{"no action", "cascade", "cascade", "set null"}

// eachWorld runs a property for a few seeds, or for REPLICATE_SEEDS of them.
func (t *test) eachWorld(actions []string, property func(*test, *world)) {
	seeds, _ := strconv.Atoi(os.Getenv("REPLICATE_SEEDS")) // zero if unset
	for seed := range uint64(cmp.Or(seeds, t.size(10))) {
		t.sub(strconv.FormatUint(seed, 10), func(t *test) {
			w := newWorld(seed, actions...)
			t.Cleanup(func() {
				if t.Failed() {
					t.Log(strings.Join(w.definitions(), "\n"))
				}
			})
			property(t, w)
		})
	}
}

// cut returns where the batch that starts at from ends.
func (w *world) cut(from, n int) int { return min(n, from+1+w.IntN(pick(w, 1, 5, 30, 150))) }

// listed returns steps from to to of a history as a complete batch.
func (w *world) listed(states []snapshot, from, to int) (b replicate.Batch) {
	b.Complete = true
	for step := from; step < to; {
		// One step of several statements is what a deferred constraint allows.
		next := min(to, step+pick(w, 1, 1, 1, 20))
		b.Changes, step = append(b.Changes, w.difference(states[step], states[next])...), next
	}
	return b
}

func (d *database) applySomehow(w *world, a *replicate.Applier, b replicate.Batch) error {
	if !w.oneIn(3) {
		_, err := a.Apply(d.Context(), b)
		return err
	}
	tx, err := d.db.BeginTx(d.Context(), nil)
	d.check(err)
	_, err = a.ApplyTx(d.Context(), tx, b)
	return errors.Join(err, tx.Commit())
}

var propertyCases = []testCase{
	{"any cut of a history ends as the engine did", func(t *test) {
		t.eachWorld(everyAction, func(t *test, w *world) {
			accepted, states := w.history(t.enforcing(w.definitions()...), 300)
			d := t.open(w.definitions()...).define("pad(id)")
			a := d.applier(replicate.ApplierConfig{})
			for from, to := 0, 0; from < len(accepted); from = to {
				to = w.cut(from, len(accepted))
				b := batch(accepted[from:to]...)
				if w.oneIn(2) {
					b = w.listed(states, from, to)
				}
				if w.oneIn(3) {
					// An applier takes the most shortcuts when none has failed it.
					a, b.Changes = d.applier(replicate.ApplierConfig{}), slices.Concat(b.Changes, padding(from))
				}
				if err := d.applySomehow(w, a, b); err != nil {
					t.Fatalf("%v\nbefore: %v\nbatch: %v", err, states[from], b)
				}
				equal(t, "rows", states[to], w.read(d))
			}
		})
	}},
	{"Sort orders shuffled rows, and keeps a history valid", func(t *test) {
		t.eachWorld([]string{"no action"}, func(t *test, w *world) {
			accepted, states := w.history(t.enforcing(w.definitions()...), 150)
			last := states[len(states)-1]
			d := t.enforcing(w.definitions()...).sortAndRun(w.difference(states[0], last)...)
			equal(t, "rows", last, w.read(d))
			d = t.enforcing(w.definitions()...).sortAndRun(accepted...)
			equal(t, "rows", last, w.read(d))
		})
	}},
	{"a target that has lost rows heals", func(t *test) {
		t.eachWorld(everyAction, func(t *test, w *world) {
			src := t.enforcing(w.definitions()...)
			_, states := w.history(src, 300)
			start, head := len(states)/2, len(states)-1
			d := t.open(w.definitions()...).applyComplete(w.difference(states[0], states[start])...)
			evicting := d.healer(nil, replicate.Evict)
			for _, table := range w.tables {
				for _, tag := range slices.Sorted(maps.Keys(states[start][table.name])) {
					// Only rows whose loss alters no other row, as SET NULL would.
					if before := w.read(d); w.oneIn(3) && before[table.name][tag] != nil {
						t.run(evicting, batch(del(table.name, before[table.name][tag])))
						if after := w.read(d); slices.ContainsFunc(w.difference(before, after), func(c replicate.Change) bool { return c.Op == replicate.Update }) {
							d.applyComplete(w.difference(after, before)...)
						}
					}
				}
			}
			a := d.healer(src, replicate.Fail)
			for from, to := start, start; from < head; {
				to = w.cut(to, head)
				err := d.applySomehow(w, a, w.listed(states, from, to))
				// The stream is consistent at its head, so a conflict calls for reading on.
				if _, conflict := errors.AsType[*replicate.Conflict](err); err == nil {
					from = to
				} else if !conflict || to == head {
					t.Fatal(err)
				}
				w.requireNoOrphans(d)
			}
			for name, rows := range w.read(d) {
				for tag, r := range rows {
					equal(t, name, states[head][name][tag], r)
				}
			}
		})
	}},
}
