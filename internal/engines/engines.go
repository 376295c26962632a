// Package engines describes each engine to the shared test suite.
package engines

import (
	"database/sql"
	"fmt"
	"testing"

	"github.com/replicate/replicate/dialect/dialecttest"
	"github.com/replicate/replicate/dialect/mysql"
	"github.com/replicate/replicate/dialect/postgres"
	"github.com/replicate/replicate/dialect/sqlite"
	"github.com/replicate/replicate/internal/testdb"
)

func generated(expression string) string {
	return "integer GENERATED ALWAYS AS (" + expression + ") STORED"
}

func renameColumn(table, from, to string) string {
	return "ALTER TABLE " + table + " RENAME COLUMN " + from + " TO " + to
}

// SQLite is SQLite in a file, with PRAGMA foreign_keys on or off.
func SQLite(foreignKeys bool) dialecttest.Engine {
	open := func(on bool) func(testing.TB) *sql.DB {
		return func(tb testing.TB) *sql.DB {
			return testdb.SQLite(tb, fmt.Sprintf("foreign_keys(%t)", on), "journal_mode(wal)", "busy_timeout(10000)")
		}
	}
	return dialecttest.Engine{
		Dialect: sqlite.Dialect{}, Open: open(foreignKeys), Enforcing: open(true), Computed: generated, RenameColumn: renameColumn,
		Types: map[string]string{"serial": "INTEGER PRIMARY KEY AUTOINCREMENT"},
		Trigger: func(name, event, table, body string) []string {
			return []string{fmt.Sprintf("CREATE TRIGGER %s %s ON %s BEGIN %s END", name, event, table, body)}
		},
		InlineKeys: true, Deferrable: true, RequiredCycles: true, Silences: true, PartialIndexes: true, SetDefault: true,
		SelfWritingTriggers: true, Renames: true, RenamesColumns: true,
	}
}

// Postgres is PostgreSQL through a driver, as one of the roles of testdb.
func Postgres(driver, role string) dialecttest.Engine {
	return dialecttest.Engine{
		Dialect: postgres.Dialect{}, Computed: generated, RenameColumn: renameColumn,
		Open:  func(tb testing.TB) *sql.DB { return testdb.SharedPostgres(tb).Open(tb, driver, role) },
		Types: map[string]string{"serial": "serial PRIMARY KEY", "blob": "bytea", "double": "double precision"},
		Trigger: func(name, event, table, body string) []string {
			return []string{
				fmt.Sprintf("CREATE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN %s RETURN coalesce(NEW, OLD); END $$", name, body),
				fmt.Sprintf("CREATE TRIGGER %s %s ON %s FOR EACH ROW EXECUTE FUNCTION %[1]s()", name, event, table),
			}
		},
		Deferrable: true, RequiredCycles: true, Silences: role == testdb.Superuser, ConcurrentWriters: true, PartialIndexes: true, SetDefault: true,
		SelfWritingTriggers: true, Renames: true, RenamesColumns: true,
	}
}

// MySQL is MariaDB or MySQL, with parameters for the driver.
func MySQL(parameters ...string) dialecttest.Engine {
	return dialecttest.Engine{
		Dialect: mysql.Dialect{}, Computed: generated, RenameColumn: renameColumn,
		Open: func(tb testing.TB) *sql.DB { return testdb.SharedMySQL(tb).Open(tb, parameters...) },
		Types: map[string]string{
			"serial": "integer AUTO_INCREMENT PRIMARY KEY", "blob": "longblob", "text": "longtext", "timestamp": "datetime(6)",
			"current_timestamp": "current_timestamp(6)",
		},
		Trigger: func(name, event, table, body string) []string {
			return []string{fmt.Sprintf("CREATE TRIGGER %s %s ON %s FOR EACH ROW BEGIN %s END", name, event, table, body)}
		},
		RequiredCycles: true, ConcurrentWriters: true, Renames: true, Backslashes: true,
	}
}
