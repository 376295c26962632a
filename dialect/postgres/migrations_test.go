package postgres_test

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/internal/testdb"
)

// Each migration runs on both sides with changes queued before and after it.
func TestMigrationWhileSyncing(t *testing.T) {
	const (
		schema = "CREATE TYPE mood AS ENUM ('up'); CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, m mood); CREATE TABLE hit (n int, gone int)"
		queued = "INSERT INTO t VALUES (2, 20); INSERT INTO hit VALUES (2, 2)"
	)
	for _, tc := range []struct {
		name, migration, write string
		// stops reports that Sync must wait for Install.
		stops bool
	}{
		{name: "an index", migration: "CREATE UNIQUE INDEX ON t (n)", write: "UPDATE t SET n = -n"},
		{name: "an enum's new value", migration: "ALTER TYPE mood ADD VALUE 'down'", write: "UPDATE t SET m = 'down'"},
		{name: "a rewrite", migration: "VACUUM FULL t, hit", write: "DELETE FROM hit WHERE n = 1"},
		{name: "a wider type", migration: "ALTER TABLE t ALTER id TYPE bigint", write: "UPDATE t SET id = 1e10 WHERE id = 1", stops: true},
		{name: "a type with other values", migration: "ALTER TABLE t ALTER n TYPE text USING 'n' || n", write: "INSERT INTO t VALUES (3, 'x')", stops: true},
		{name: "a default that differs by row", migration: "ALTER TABLE t ADD luck float8 DEFAULT random()", write: "INSERT INTO t VALUES (3, 30)", stops: true},
		{name: "a dropped column", migration: "ALTER TABLE hit DROP gone", write: "DELETE FROM hit WHERE n = 2", stops: true},
		{name: "another key", migration: "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (n)", write: "UPDATE t SET id = 7", stops: true},
		{name: "a first key", migration: "ALTER TABLE hit ADD PRIMARY KEY (n)", write: "UPDATE hit SET gone = 9", stops: true},
		{name: "a new type without a key", migration: "ALTER TABLE hit ALTER gone TYPE bigint", write: "INSERT INTO hit VALUES (1, 2), (1, NULL)", stops: true},
		{name: "another schema", migration: "CREATE SCHEMA s; ALTER TABLE t SET SCHEMA s", write: "UPDATE s.t SET n = 5", stops: true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := connect(t, "pgx", testdb.Plain)
			src, dst := c.open(schema, "INSERT INTO t VALUES (1, 10); INSERT INTO hit VALUES (1, 1)"), c.open(schema)
			src.Pool.SetMaxOpenConns(1) // so that the trigger's plans are older than the migration
			s, a := src.Captured(), dst.Applier(replicate.ApplierConfig{})
			dst.Load(s)
			dst.Exec(tc.migration)
			src.Exec(queued, tc.migration, tc.write)
			if tc.stops {
				_, err := replicate.Sync(c.Context(), s, a)
				is(c, err, replicate.ErrSchemaChanged)
				check(c, s.Install(c.Context()))
			}
			_, err := replicate.Sync(c.Context(), s, a)
			check(c, err)
			dst.Same(src)
		})
	}
}

// The writer's snapshot shows the catalog as it was, and its rows as they are.
func TestWriterOlderThanAMigrationKeepsItsColumns(t *testing.T) {
	const migration = "ALTER TABLE t DROP a, ADD c text"
	c := connect(t, "postgres", testdb.Plain)
	src, dst := c.open("CREATE TABLE t (id int PRIMARY KEY, a text, b text)"), c.open()
	s := src.Captured()
	dst.Load(s)
	tx := src.Begin(sql.LevelRepeatableRead, "SELECT 1")
	dst.Exec(migration)
	check(c, s.Migrate(c.Context(), migration))
	_, err := tx.ExecContext(c.Context(), "INSERT INTO t VALUES (1, 'b', 'c')")
	check(c, err)
	check(c, tx.Commit())
	dst.Sync(s)
	dst.Want("SELECT id, b, c FROM t", "1,b,c")
}

func TestLosingTheOnlyKeyLosesNoDelete(t *testing.T) {
	for _, migration := range []string{"ALTER TABLE t DROP CONSTRAINT u", "ALTER TABLE t DROP CONSTRAINT u, ALTER a DROP NOT NULL"} {
		t.Run(migration, func(t *testing.T) {
			c := connect(t, "pgx", testdb.Plain)
			src := c.open("CREATE TABLE t (a int NOT NULL CONSTRAINT u UNIQUE, b int); INSERT INTO t VALUES (1, 1)")
			s := src.Captured()
			dst := c.open().Load(s)
			check(c, s.Migrate(c.Context(), migration))
			src.Exec("INSERT INTO t VALUES (1, 2)", "DELETE FROM t WHERE b = 1")
			dst.Exec(migration).Sync(s).Want("t", "1,2")
		})
	}
}

func TestBackfillingTwinsWithoutAKey(t *testing.T) {
	c := connect(t, "pgx", testdb.Plain)
	src := c.open("CREATE TABLE t (m int); INSERT INTO t VALUES (1), (1), (1)")
	s := src.Captured()
	dst := c.open().Load(s)
	check(c, s.Migrate(c.Context(), "ALTER TABLE t ADD n text", "UPDATE t SET n = nullif(ctid::text, '(0,2)')"))
	dst.Exec("ALTER TABLE t ADD n text").Sync(s).Same(src)
}

func TestRetypingEveryColumnWithoutAKeyTakesAReload(t *testing.T) {
	const migration = "ALTER TABLE t ALTER n TYPE bigint USING n * 100"
	c := connect(t, "pgx", testdb.Plain)
	src := c.open("CREATE TABLE t (n int); INSERT INTO t VALUES (1), (1)")
	s := src.Captured()
	dst := c.open().Load(s).Exec(migration)
	src.Exec("INSERT INTO t VALUES (2)")
	check(c, s.Migrate(c.Context(), migration))
	is(c, dst.TrySync(s), replicate.ErrReload)
	dst.Load(s)
	src.Exec("INSERT INTO t VALUES (3)")
	dst.Sync(s).Want("t", "100", "100", "200", "3")
}

func TestATypeThatIsOnlySpelledOtherwiseIsNoChange(t *testing.T) {
	c := connect(t, "pgx", testdb.Plain)
	src := c.open("CREATE SCHEMA s; CREATE TYPE s.m AS ENUM ('up', 'down'); CREATE TABLE t (a s.m); INSERT INTO t VALUES ('up')")
	s := src.Captured()
	dst := c.open().Load(s)
	check(c, s.Migrate(c.Context(), "ALTER TYPE s.m RENAME TO mood"))
	src.As(c.role, "search_path=public,s").Captured()
	src.Exec("INSERT INTO t VALUES ('down')")
	dst.Sync(s).Want("t", "down", "up")
}

func TestLoadingATableWithoutColumns(t *testing.T) {
	c := connect(t, "pgx", testdb.Plain)
	src := c.open("CREATE TABLE t (); CREATE TABLE u (n int); INSERT INTO u VALUES (1)")
	c.open("CREATE TABLE t ()").Load(src.Source()).Want("u", "1")
}

func TestAKeyThatWasLoggedAsAnotherType(t *testing.T) {
	const id, migration = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "ALTER TABLE t ALTER id TYPE uuid USING id::uuid"
	c := connect(t, "pgx", testdb.Plain)
	src := c.open("CREATE TABLE t (id text PRIMARY KEY, n int)")
	s := src.Captured()
	dst := c.open().Load(s)
	src.Exec("INSERT INTO t VALUES ('" + id + "', 1)")
	check(c, s.Migrate(c.Context(), migration))
	src.Exec("UPDATE t SET n = 2")
	dst.Exec(migration).Sync(s).Want("t", strings.ToLower(id)+",2")
}
