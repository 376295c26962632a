package faults_test

import (
	"cmp"
	"errors"
	"strings"
	"testing"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/internal/testdb"
)

// A driver may report a connection that is cut between two rows as the end of them.
func TestACutIsNotTheEndOfTheRows(t *testing.T) {
	const cuts = 8
	eachEngine(t, func(t *testing.T, e *engine, s server) {
		if e.isCommit == nil {
			t.Skip("the engine has no connection to lose")
		}
		w, wire := newWorld(t, e, s), new(tripwire)
		w.exec(w.src, "CREATE TABLE note (id integer NOT NULL PRIMARY KEY, body "+cmp.Or(e.Types["text"], "text")+")")
		w.hangUp()
		cfg := replicate.SourceConfig{Name: "source", Tables: []string{"note"}}
		direct, err := replicate.NewSource(t.Context(), w.src, e.Dialect, cfg)
		check(t, err)
		check(t, direct.Install(t.Context()))
		w.exec(w.src, "INSERT INTO note SELECT 10 * a.d + b.d, '"+strings.Repeat("x", 5000)+"' FROM digit a, digit b")

		_, routed := w.proxied(wire)
		worker, err := newWorker(t.Context(), routed, wire)
		check(t, err)
		defer worker.close()
		source, err := replicate.NewSource(t.Context(), worker.pools[0], e.Dialect, cfg)
		check(t, err)
		target, err := replicate.NewApplier(t.Context(), w.dst, e.Dialect, replicate.ApplierConfig{Name: "target"})
		check(t, err)

		// sweep makes a call without a fault, and then with cuts all along it.
		sweep := func(name string, count func() (int, error)) {
			var whole point
			for n := range 1 + cuts {
				at := point{Step: whole.Step * n / (1 + cuts)}
				wire.arm(at, nil)
				got, err := count()
				reached, _ := wire.disarm()
				if n == 0 {
					whole = reached
				}
				if err == nil && got != 100 || err != nil && (n == 0 || errors.Is(err, replicate.ErrSchemaChanged) || errors.Is(err, replicate.ErrReload)) {
					t.Fatalf("%s, cut at step %d of %d: %d of 100 rows, and error %v", name, at.Step, whole.Step, got, err)
				}
			}
		}
		sweep("Read", func() (int, error) {
			b, err := source.Read(t.Context(), "reader", 0, 0)
			return len(b.Changes), err
		})
		_, err = replicate.Load(t.Context(), direct, target, replicate.LoadConfig{})
		check(t, err)
		sweep("Repair", func() (int, error) {
			_, err := replicate.Verify(t.Context(), source, target, replicate.VerifyConfig{Repair: true})
			left := len(w.rows(w.dst, "SELECT id FROM note"))
			if left != 100 {
				return left, nil // whatever the error, rows are gone
			}
			return left, err
		})
		sweep("Load", func() (int, error) {
			empty := testdb.Open(t, e.driver, s.create(t))
			target, err := replicate.NewApplier(t.Context(), empty, e.Dialect, replicate.ApplierConfig{})
			check(t, err)
			if _, err := replicate.Load(t.Context(), source, target, replicate.LoadConfig{}); err != nil {
				_, err = replicate.Load(t.Context(), direct, target, replicate.LoadConfig{})
				check(t, err)
			}
			return len(w.rows(empty, "SELECT id FROM note")), nil
		})
	})
}
