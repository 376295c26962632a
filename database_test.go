package replicate_test

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"testing"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/internal/fixture"
	"github.com/replicate/replicate/internal/testdb"
)

// A second connection would deadlock a pool of one, and on :memory: would find an
// empty database.
func TestOneConnectionIsEnough(t *testing.T) {
	for name, c := range map[string]struct {
		open  func(*testing.T) *sql.DB
		limit int
	}{
		"memory":              {func(t *testing.T) *sql.DB { return testdb.Open(t, "sqlite", ":memory:") }, 0},
		"memory, pool of one": {func(t *testing.T) *sql.DB { return testdb.Open(t, "sqlite", ":memory:") }, 1},
		"file, pool of one":   {func(t *testing.T) *sql.DB { return testdb.SQLite(t) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, from, to := t.Context(), c.open(t), c.open(t)
			from.SetMaxOpenConns(c.limit)
			to.SetMaxOpenConns(c.limit)
			must(from.Exec(shop + shopRows))
			must(to.Exec("PRAGMA foreign_keys = ON; PRAGMA cache_size = 77"))
			src, dst := newSource(from), newApplier(to)
			check(src.Install(ctx))
			equal(t, 5, must(replicate.Load(ctx, src, dst, replicate.LoadConfig{})).Rows)

			must(to.Exec("DELETE FROM customer WHERE id = 3; INSERT INTO customer VALUES (4, 'Extra', NULL)"))
			must(from.Exec("INSERT INTO orders VALUES (12, 3)"))
			equal(t, 1, must(replicate.Sync(ctx, src, dst)).Healed)
			equal(t, false, must(replicate.Verify(ctx, src, dst, replicate.VerifyConfig{Repair: true})).Equal())
			equal(t, 1, len(must(dst.Conflicts(ctx))))
			check(src.Uninstall(ctx))

			const all = "SELECT * FROM customer LEFT JOIN orders ON customer_id = customer.id ORDER BY 1, 4"
			equal(t, query(from, all), query(to, all))
			equal(t, []string{"1 77"}, query(to, "SELECT * FROM pragma_foreign_keys, pragma_cache_size"))
			equal(t, 2, from.Stats().OpenConnections+to.Stats().OpenConnections)
		})
	}
}

func TestConcurrentCallsShareOneMemoryDatabase(t *testing.T) {
	db := testdb.Open(t, "sqlite", ":memory:")
	must(db.Exec(shop))
	dst, errs := newApplier(db), make([]error, 16)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() {
			for n := 0; n < 20 && errs[i] == nil; n++ {
				_, errs[i] = dst.Apply(t.Context(), replicate.Batch{Changes: []replicate.Change{
					{Table: "customer", Op: replicate.Insert, New: replicate.Row{"id": 20*i + n, "name": "x"}},
				}})
			}
		})
	}
	wg.Wait()
	check(errors.Join(errs...))
	equal(t, []string{"320"}, query(db, "SELECT count(*) FROM customer"))
}

func TestNothingIsCreatedUntilItIsNeeded(t *testing.T) {
	ctx, from, to := t.Context(), open(shop, shopRows), open(shop)
	must(from.Exec("PRAGMA query_only = ON"))
	src, dst := newSource(from), newApplier(to)
	must(replicate.Load(ctx, src, dst, replicate.LoadConfig{}))
	must(replicate.Verify(ctx, src, dst, replicate.VerifyConfig{}))
	must(dst.Apply(ctx, replicate.Batch{Changes: []replicate.Change{{Table: "orders", Op: replicate.Delete, Old: replicate.Row{"id": 10}}}}))
	must(dst.Position(ctx, "unknown"))
	must(dst.Conflicts(ctx))
	equal(t, []string{"customer", "orders"}, query(to, "SELECT name FROM sqlite_schema ORDER BY name"))
}

// A value that does not fit calls for a fresh look at the schema, which may fail.
func TestAnUnfitValueDoesNotHideAnEndedContextOrDatabase(t *testing.T) {
	d := fixture.SQLite(t, "CREATE TABLE t (id integer PRIMARY KEY, n real)")
	a := d.Applier(replicate.ApplierConfig{})
	unfit := replicate.Batch{Changes: []replicate.Change{fixture.Insert("t", replicate.Row{"id": 1, "n": int64(1<<62 + 1)})}}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := a.Apply(ctx, unfit)
	fixture.Is(t, err, context.Canceled)

	fixture.Check(t, d.Pool.Close())
	_, err = a.Apply(t.Context(), unfit)
	fixture.Fails(t, err, "database is closed")
}
