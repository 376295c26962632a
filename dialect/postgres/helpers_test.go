package postgres_test

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/dialect/postgres"
	"github.com/replicate/replicate/internal/fixture"
	"github.com/replicate/replicate/internal/testdb"
)

type (
	row      = replicate.Row
	database = fixture.DB
)

var (
	insert, update, remove     = fixture.Insert, fixture.Update, fixture.Delete
	check, is, fails, conflict = fixture.Check, fixture.Is, fixture.Fails, fixture.Conflict
)

// bulk is a number of rows that takes the paths for large batches: COPY, checks in
// sets, and writes during planning.
const bulk = 600

// inserts returns n rows, numbered from 1.
func inserts(table string, n int, values func(id int) row) (all []replicate.Change) {
	for id := 1; id <= n; id++ {
		all = append(all, insert(table, values(id)))
	}
	return all
}

// A client is one way to connect, within one test.
type client struct {
	*testing.T
	server       *testdb.Postgres
	driver, role string
}

// connect also makes the test parallel.
func connect(t *testing.T, driver, role string) client {
	t.Parallel()
	return client{t, testdb.SharedPostgres(t), driver, role}
}

// eachClient covers both drivers, and both the roles that can and cannot turn
// checks off. The shared suite runs the other two pairings.
func eachClient(t *testing.T, run func(client)) {
	t.Run("plain", func(t *testing.T) { run(connect(t, "postgres", testdb.Plain)) })
	t.Run("superuser", func(t *testing.T) { run(connect(t, "pgx", testdb.Superuser)) })
}

func eachDriver(t *testing.T, run func(client)) {
	for _, driver := range []string{"postgres", "pgx"} {
		t.Run(driver, func(t *testing.T) { run(connect(t, driver, testdb.Plain)) })
	}
}

// open returns a new database in which the scripts have run. Its rows are spelled
// by the server, and its options are settings such as "TimeZone=Asia/Tokyo".
func (c client) open(scripts ...string) *database {
	c.Helper()
	d := &database{
		T: c.T, Dialect: postgres.Dialect{}, Database: c.server.Database(c),
		Tables: `SELECT CASE relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || oid::regclass
			FROM pg_class WHERE relkind IN ('r', 'p') AND NOT relispartition AND relname !~ '^(replicate|pg|sql)_'`,
		Spell: func(query string) string { return "SELECT left(substr((x.*)::text, 2), -1) FROM (" + query + ") x" },
	}
	d.Connect = func(role string, settings ...string) *sql.DB {
		return testdb.Open(c, c.driver, strings.Join(append([]string{c.server.DSN(d.Database, role)}, settings...), "&"))
	}
	return d.As(c.role).Exec(scripts...)
}

// A history is a schema, its first rows, and the transactions that follow.
type history struct {
	name, schema, rows string
	writes             []string
}

// replay requires two targets to stay equal to the source: one that has the schema
// and syncs after each transaction, and one that Load creates and that syncs once.
func (h history) replay(c client) {
	src := c.open(h.schema, h.rows)
	s := src.Captured()
	existing, created := c.open(h.schema).Load(s), c.open().Load(s)
	existing.Same(src)
	created.Same(src)
	a := existing.Applier(replicate.ApplierConfig{})
	for _, transaction := range h.writes {
		c.Log(transaction)
		src.Exec(transaction)
		existing.SyncBy(a, s).Same(src)
	}
	created.Sync(s).Same(src)
	existing.Verified(s)
}

func replayAll(t *testing.T, histories ...history) {
	for _, h := range histories {
		t.Run(h.name, func(t *testing.T) { eachClient(t, h.replay) })
	}
}
