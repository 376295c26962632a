package postgres_test

import (
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/dialect/postgres"
	"github.com/replicate/replicate/internal/fixture"
	"github.com/replicate/replicate/internal/testdb"
)

func TestClassify(t *testing.T) {
	eachDriver(t, func(c client) {
		d := c.open(`CREATE TABLE t (id int PRIMARY KEY, up int REFERENCES t DEFERRABLE INITIALLY DEFERRED, n int, EXCLUDE (n WITH =));
			INSERT INTO t VALUES (1, NULL, 1), (2, NULL, 2)`)
		is := func(what string, want dialect.ErrorKind, err error) {
			c.Helper()
			fails(c, err)
			fixture.Equal(c, what, want, postgres.Dialect{}.Classify(err))
		}
		run := func(tx *sql.Tx, statement string) error {
			_, err := tx.ExecContext(c.Context(), statement)
			return errors.Join(err, tx.Rollback())
		}
		is("a key at COMMIT", dialect.ForeignKeyViolation, d.Begin(0, "INSERT INTO t VALUES (3, 9)").Commit())
		is("an exclusion", dialect.UniqueViolation, d.Try("INSERT INTO t VALUES (3, NULL, 1)"))
		is("an overflow", dialect.Rejected, d.Try("INSERT INTO t VALUES (1e10)"))
		is("RAISE", dialect.Rejected, d.Try("DO $$ BEGIN RAISE 'no'; END $$"))
		is("a missing privilege", dialect.OtherError, d.As(testdb.Guest).Try("DELETE FROM t"))

		old := d.Begin(sql.LevelRepeatableRead, "SELECT FROM t")
		d.Exec("UPDATE t SET up = 1")
		is("a serialization failure", dialect.Retryable, run(old, "DELETE FROM t"))

		one, two := d.Begin(0, "DELETE FROM t WHERE id = 1"), d.Begin(0, "DELETE FROM t WHERE id = 2")
		is("a lock that is not available", dialect.Retryable, d.Try("SELECT FROM t FOR UPDATE NOWAIT"))
		other := make(chan error)
		go func() { other <- run(one, "DELETE FROM t") }()
		is("a deadlock", dialect.Retryable, errors.Join(run(two, "DELETE FROM t"), <-other))
	})
}

const allSettings = `SELECT name || '=' || setting FROM pg_settings UNION ALL SELECT pg_backend_pid()::text
	UNION ALL SELECT 'origin=' || coalesce(current_setting('replicate.origin', true), '')`

func TestConnectionKeepsItsSettings(t *testing.T) {
	eachClient(t, func(c client) {
		const own = "SET TimeZone = 'Europe/Berlin'; SET IntervalStyle = iso_8601; SET plan_cache_mode = force_generic_plan; SET jit = on; DO $$ BEGIN END $$"
		src, dst := c.open(zonesAndBins, oneOfEach), c.open(zonesAndBins)
		var before [2][]string
		for i, d := range []*database{src, dst} {
			d.Pool.SetMaxOpenConns(1)
			before[i] = d.Exec(own).Rows(allSettings)
		}
		s := src.Captured()
		dst.Captured()
		dst.Load(s)
		src.Exec("INSERT INTO zone SELECT generate_series(2, 300)")
		dst.Sync(s)
		dst.Verified(s)
		orphans := inserts("bin", bulk, func(id int) row { return row{"id": id, "zone": -1} })
		conflict(c, dst.Apply(orphans...), replicate.MissingParent)
		src.Want(allSettings, before[0]...)
		dst.Want(allSettings, before[1]...)

		a := dst.Applier(replicate.ApplierConfig{})
		tx := dst.Begin(0, "SET LOCAL extra_float_digits = -3")
		settings := func() (all []string) {
			rows, err := tx.QueryContext(c.Context(), allSettings)
			check(c, err)
			defer rows.Close()
			for rows.Next() {
				values, err := sqlx.SliceScan(rows)
				check(c, err)
				all = append(all, values[0].(string))
			}
			check(c, rows.Err())
			return all
		}
		inside := settings()
		_, err := a.ApplyTx(c.Context(), tx, replicate.Batch{Changes: orphans})
		conflict(c, err, replicate.MissingParent)
		_, err = a.ApplyTx(c.Context(), tx, replicate.Batch{Changes: append(orphans, insert("zone", row{"id": -1}))})
		check(c, err)
		fixture.Equal(c, "the settings within the transaction", inside, settings())
		check(c, tx.Commit())
		dst.Want(allSettings, before[1]...)
	})
}

// The caller's snapshot does not show a child that was committed after it.
func TestApplyTxInAnOldSnapshotLeavesNoOrphan(t *testing.T) {
	eachClient(t, func(c client) {
		d := c.open(zonesAndBins, "INSERT INTO zone SELECT generate_series(1, 300)")
		a, tx := d.Applier(replicate.ApplierConfig{}), d.Begin(sql.LevelRepeatableRead, "SELECT FROM bin")
		d.Exec("INSERT INTO bin VALUES (1, 1)")
		var b replicate.Batch
		for id := 1; id <= bulk; id++ {
			b.Changes = append(b.Changes, remove("zone", row{"id": id}))
		}
		_, err := a.ApplyTx(c.Context(), tx, b)
		fails(c, err, "zone")
		check(c, tx.Commit())
		d.Want("SELECT count(*) FROM zone", "300")
	})
}

// With array_nulls off the server would read each NULL that is sent as a word.
func TestArrayNullsOffIsRefused(t *testing.T) {
	c := connect(t, "pgx", testdb.Plain)
	_, err := replicate.NewApplier(c.Context(), c.open().As(c.role, "array_nulls=off").Pool, postgres.Dialect{}, replicate.ApplierConfig{})
	fails(c, err, "array_nulls")
}

func TestRefusedCopyKeepsItsConnection(t *testing.T) {
	eachDriver(t, func(c client) {
		d := c.open("CREATE TABLE t (id int PRIMARY KEY CHECK (id <> 7)); INSERT INTO t VALUES (1)").As(c.role, "TimeZone=Europe/Berlin")
		d.Pool.SetMaxOpenConns(1)
		before := d.Rows("SELECT pg_backend_pid()")
		conflict(c, d.Apply(inserts("t", bulk, sale)...), replicate.Rejected, "t(id=7)")
		d.Want("SELECT pg_backend_pid()", before...)
	})
}

// Reading the schema again drops the prepared statements, one of which the waiting batch is running.
func TestASchemaChangeDoesNotWaitForABlockedBatch(t *testing.T) {
	eachClient(t, func(c client) {
		d := c.open("CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE u (id int PRIMARY KEY); INSERT INTO t VALUES (1, 0)")
		a := d.Applier(replicate.ApplierConfig{})
		tx := d.Begin(0, "SELECT 1")
		set := func(n int) error { return d.ApplyBy(a, update("t", row{"id": 1}, row{"id": 1, "n": n})) }
		check(c, errors.Join(set(1), set(2), set(3)))
		d.ExecIn(tx, "UPDATE t SET n = 4")
		blocked := make(chan error)
		go func() { blocked <- set(5) }()
		awaitBlocked(d)
		d.ExecIn(tx, "ALTER TABLE u ADD n int")
		_, err := a.ApplyTx(c.Context(), tx, replicate.Batch{Changes: []replicate.Change{insert("u", row{"id": 1, "n": 6})}})
		check(c, errors.Join(err, tx.Commit(), <-blocked))
		d.Want("SELECT t.n, u.n FROM t, u", "5,6")
	})
}

func TestALargeBatchNoticesAMigrationThatItHadToWaitFor(t *testing.T) {
	eachClient(t, func(c client) {
		d := c.open("CREATE TABLE pad (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (t int); INSERT INTO t VALUES (1); INSERT INTO u VALUES (1)")
		a := d.Applier(replicate.ApplierConfig{})
		tx := d.Begin(0, "ALTER TABLE u ADD FOREIGN KEY (t) REFERENCES t")
		blocked := make(chan error)
		go func() {
			blocked <- d.ApplyBy(a, append(inserts("pad", bulk, func(id int) row { return row{"id": id} }), remove("t", row{"id": 1}))...)
		}()
		awaitBlocked(d)
		check(c, tx.Commit())
		conflict(c, <-blocked, replicate.BlockedByChildren)
		d.Want("SELECT id FROM t", "1")
	})
}

func awaitBlocked(d *database) {
	for len(d.Rows("SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")) == 0 {
		time.Sleep(time.Millisecond)
	}
}
