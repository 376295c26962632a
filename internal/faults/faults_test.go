// Package faults_test interrupts the library at seeded random points, runs it
// again, and looks for damage. docs/guarantees.md has the variables that it reads.
package faults_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/replicate/replicate"
)

// A scenario leads up to the call that is interrupted.
type scenario struct {
	name, call string
	prepare    func(*world)
	// then lists the calls that make the target ready to sync.
	then []string
}

var scenarios = []scenario{
	{name: "Apply", call: "Apply", prepare: func(w *world) {
		worker := behind(w)
		position, err := worker.applier.Position(w.Context(), "source")
		for check(w.T, err); ; {
			b, err := worker.source.Read(w.Context(), "target", position, 150)
			if check(w.T, err); b.To == position {
				break
			}
			w.job.Batches, position = append(w.job.Batches, b), b.To
		}
	}},
	{name: "Load into an empty database", call: "Load", prepare: func(w *world) { w.call("Install") }},
	{name: "Sync", call: "Sync", prepare: func(w *world) { behind(w) }},
	{name: "Install", call: "Install", prepare: func(*world) {}, then: []string{"Load"}},
	{name: "Repair", call: "Repair", prepare: func(w *world) {
		behind(w)
		w.exec(w.dst, "UPDATE zone SET n = 99 WHERE id > 1050", "DELETE FROM tag WHERE id < 1005", "DELETE FROM hit WHERE n = 9",
			"INSERT INTO zone (id) VALUES (-1)", "INSERT INTO hit SELECT -1, d FROM digit")
	}},
	{name: "Load into existing tables", call: "Load", prepare: func(w *world) {
		w.define(w.dst)
		w.exec(w.dst, "INSERT INTO zone (id, n) VALUES (1, 99)")
		w.call("Install")
	}},
	{name: "Install after a migration", call: "Install", prepare: func(w *world) {
		behind(w)
		migration := []string{"ALTER TABLE hit ADD m integer", "ALTER TABLE bin ADD m integer"}
		w.exec(w.dst, migration...)
		w.exec(w.src, append(migration, "UPDATE hit SET m = 1 WHERE n = 9", "UPDATE bin SET m = id")...)
	}},
}

// behind leaves the target a round behind, and without parents that it will need.
func behind(w *world) *worker {
	w.define(w.dst)
	worker := w.call("Install", "Load")
	w.exec(w.dst, "DELETE FROM zone WHERE "+spare)
	for _, statement := range w.round() {
		w.exec(w.src, statement)
		_, err := worker.source.Status(w.Context()) // so that SQLite's log can be cut here
		check(w.T, err)
	}
	return worker
}

type fault string

const (
	none       fault = "no fault"
	kill       fault = "a kill"
	cancel     fault = "a cancellation"
	cut        fault = "a cut"
	lostCommit fault = "a cut after COMMIT"
	restart    fault = "a restart"
)

// An outcome is what a trial must have in common with one that has no fault.
type outcome struct {
	SourceSchema, TargetSchema []string
	StoredConflicts            int
}

// share returns the number of faults for each engine, and their seed.
func share() (count int, seed uint64) {
	count, _ = strconv.Atoi(os.Getenv("REPLICATE_FAULTS"))                 // zero if unset
	seed, _ = strconv.ParseUint(os.Getenv("REPLICATE_FAULT_SEED"), 10, 64) // likewise
	if testing.Short() {
		return cmp.Or(count, 1), seed
	}
	return cmp.Or(count, 4), seed
}

func TestFaults(t *testing.T) {
	count, seed := share()
	eachEngine(t, func(t *testing.T, e *engine, s server) {
		faults := []fault{kill, cancel, cut, lostCommit, restart}
		if e.isCommit == nil {
			faults = faults[:2]
		}
		var (
			calm   = map[string]*trial{}
			struck = map[fault]int{}
			first  = count * slices.Index(all, e)
		)
		// The two lengths have no common factor, so every pairing has its turn.
		for n := first; n < first+count; n++ {
			sc, f := scenarios[n%len(scenarios)], faults[n%len(faults)]
			t.Run(fmt.Sprintf("%d %s in %s", n, f, sc.name), func(t *testing.T) {
				if calm[sc.name] == nil {
					tr := &trial{scenario: sc, fault: none}
					if !t.Run(string(none), func(t *testing.T) { tr.run(newWorld(t, e, s), s) }) {
						return
					}
					calm[sc.name] = tr
				}
				r, want := rand.New(rand.NewPCG(seed, uint64(n))), calm[sc.name]
				tr := &trial{scenario: sc, fault: f, point: point{Step: 1 + r.IntN(want.reached.Step)}}
				if f == lostCommit {
					tr.point = point{Commit: 1 + r.IntN(want.reached.Commit)}
				}
				t.Logf("at %+v of %+v", tr.point, want.reached)
				tr.run(newWorld(t, e, s), s)
				if tr.reloaded {
					tr.outcome.StoredConflicts = want.outcome.StoredConflicts
				}
				if diff := gocmp.Diff(want.outcome, tr.outcome); diff != "" {
					t.Errorf("(-without the fault +with it):\n%s", diff)
				}
				if tr.struck {
					struck[f]++
				}
			})
		}
		// Goroutines interleave and packets merge, so a call may end before its point.
		t.Logf("of %d faults, these struck: %v", count, struck)
	})
}

// A trial is one scenario with one fault.
type trial struct {
	scenario
	fault fault
	point point

	reached point
	struck  bool
	outcome outcome
	// reloaded reports a load and a repair, which stores the rows that it deletes.
	reloaded bool

	*world
	wire  tripwire
	proxy *proxy
}

func (tr *trial) run(w *world, s server) {
	tr.world, w.job.Call = w, tr.scenario.call
	tr.prepare(w)
	w.hangUp()
	if tr.fault == restart {
		w.keepIdle(0)
	}
	routed := w.job
	if tr.proxy = new(proxy); w.isCommit != nil {
		tr.proxy, routed = w.proxied(&tr.wire)
	}
	if tr.fault == kill {
		tr.killChild(routed)
	}
	// Goroutines inherit the label, those of the drivers too.
	label := fmt.Sprintf("%p", tr)
	pprof.Do(w.Context(), pprof.Labels("trial", label), func(ctx context.Context) {
		worker, err := newWorker(ctx, routed, &tr.wire)
		check(w.T, err)
		defer worker.close()
		if tr.fault != kill {
			tr.interrupt(ctx, worker, s)
			tr.requireCleanPools(worker)
		}
		tr.finish(ctx, worker)
		tr.requireCleanPools(worker)
	})
	tr.awaitHangUp()
	w.keepIdle(0) // some of the test's own connections have the label too
	eventually(w.T, func() string { return goroutine(w.T, label) })
}

func (tr *trial) killChild(j job) {
	c := newChild(tr.T, j)
	tr.wire.arm(tr.point, c.kill)
	c.begin(tr.point)
	tr.struck = c.wait()
	tr.wire.disarm()
	tr.awaitHangUp()
}

func (tr *trial) awaitHangUp() {
	eventually(tr.T, func() string { return unless(tr.proxy.open.Load() == 0, "a connection is still open") })
}

// interrupt makes the call with the fault, in this process.
func (tr *trial) interrupt(ctx context.Context, w *worker, s server) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var strike func()
	switch {
	case tr.fault == cancel && tr.isCommit == nil:
		strike = soon(tr.point, stop)
	case tr.fault == cancel:
		strike = stop
	case tr.fault == restart:
		strike = func() { s.restart(tr) }
	}
	tr.wire.arm(tr.point, strike)
	err := w.call(ctx, w.Call)
	tr.reached, tr.struck = tr.wire.disarm()
	tr.Logf("the call returned %v", err)
	if err != nil && (!tr.struck || tr.fault == cancel && !errors.Is(err, context.Canceled)) {
		tr.Fatal(err)
	}
	tr.keepIdle(2)
	eventually(tr.T, func() string { return unless(tr.proxy.cut.Load() == 0, "the cut connection is still being served") })
}

// finish writes to the source, makes the call again, and requires that the target
// catches up and follows on.
func (tr *trial) finish(ctx context.Context, w *worker) {
	tr.write()
	tr.hangUp()
	for _, call := range slices.Concat([]string{w.Call}, tr.then, []string{"Sync", "Sync"}) {
		err := w.call(ctx, call)
		// Where DDL commits, a fault can leave a table between its old triggers and its new ones.
		if traits := tr.Dialect.Traits(); errors.Is(err, replicate.ErrReload) && tr.struck && w.Call == "Install" && !traits.TransactionalDDL && !traits.DeferredDDL {
			err, tr.reloaded = errors.Join(w.call(ctx, "Load"), w.call(ctx, "Repair"), w.call(ctx, call)), true
		}
		if err != nil {
			tr.Fatalf("%s after %s: %v", call, tr.fault, err)
		}
		if call == "Sync" {
			if d := tr.difference(); d != "" {
				tr.Fatalf("%.3000s", d)
			}
			tr.exec(tr.src, "INSERT INTO hit (n) VALUES (0)", "UPDATE zone SET n = n + 1 WHERE id = 1", "UPDATE bin SET code = -code WHERE id = 1000")
		}
	}
	stored, err := w.applier.Conflicts(ctx)
	check(tr.T, err)
	tr.outcome = outcome{tr.rows(tr.src, tr.schema), tr.rows(tr.dst, tr.schema), len(stored)}
}

// requireCleanPools requires each connection to be back in its pool, with the
// settings of one that the library has never had.
func (tr *trial) requireCleanPools(w *worker) {
	for _, pool := range w.pools {
		if n := pool.Stats().InUse; n > 0 {
			tr.Fatalf("%d connections are still in use", n)
		}
		for range pool.Stats().Idle {
			conn, err := pool.Conn(tr.Context())
			check(tr.T, err)
			defer conn.Close() // not before the others have been taken
			// A ping drops the connections that the fault has ended.
			if conn.PingContext(tr.Context()) == nil {
				eventually(tr.T, func() string { return gocmp.Diff(tr.rows(tr.src, tr.settings), tr.rows(conn, tr.settings)) })
			}
		}
	}
}

// goroutine returns the stack of one that has the label, if any does.
func goroutine(t *testing.T, label string) string {
	var profile bytes.Buffer
	check(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
	for stack := range strings.SplitSeq(profile.String(), "\n\n") {
		if strings.Contains(stack, `"trial":"`+label+`"`) {
			return "a goroutine is left: " + stack
		}
	}
	return ""
}
