package firebird_test

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/dialect/firebird"
	"github.com/replicate/replicate/internal/fixture"
	"github.com/replicate/replicate/internal/testdb"
)

type (
	row      = replicate.Row
	database = fixture.DB
)

var (
	insert                 = fixture.Insert
	check, fails, conflict = fixture.Check, fixture.Fails, fixture.Conflict
)

// open returns a new database in which the statements have run. Its pools have
// none of the usual options for the driver.
func open(t *testing.T, statements ...string) *database {
	t.Helper()
	server := testdb.SharedFirebird(t)
	d := &database{T: t, Dialect: firebird.Dialect{}, Database: server.Database(t)}
	d.Connect = func(user string, options ...string) *sql.DB {
		dsn, _, _ := strings.Cut(server.DSN(d.Database, user), "?")
		return testdb.Open(t, "firebirdsql", dsn+"?"+strings.Join(options, "&"))
	}
	return d.As("SYSDBA").Exec(statements...)
}
