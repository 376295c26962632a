package postgres_test

import (
	"database/sql"
	"errors"
	"testing"

	"github.com/replicate/replicate/internal/fixture"
	"github.com/replicate/replicate/internal/testdb"
)

// doubles gives the schema own a double of each built-in function, operator and type
// that it can. Using one is an error.
const doubles = `CREATE SCHEMA own; GRANT USAGE ON SCHEMA own TO PUBLIC; DO $$ DECLARE f record; BEGIN
	FOR f IN SELECT proname, oidvectortypes(proargtypes) AS arguments, prorettype::regtype::text AS result FROM pg_proc
		WHERE pronamespace = 'pg_catalog'::regnamespace AND prokind = 'f' AND NOT EXISTS (
			SELECT FROM pg_type WHERE (oid = prorettype OR oid = ANY (proargtypes)) AND (typtype = 'p' OR typname = '_cstring'))
	LOOP EXECUTE format('CREATE FUNCTION own.%I(%s) RETURNS %s IMMUTABLE LANGUAGE plpgsql AS %L',
		f.proname, f.arguments, f.result, format('BEGIN RAISE %L; END', 'the double of ' || f.proname || ' ran')); END LOOP;
	FOR f IN SELECT oprname, oprleft::regtype, oprright::regtype, p.proname FROM pg_operator JOIN pg_proc p ON p.oid = oprcode
		WHERE oprleft <> 0 AND EXISTS (SELECT FROM pg_proc WHERE pronamespace = 'own'::regnamespace AND proname = p.proname AND proargtypes = p.proargtypes)
	LOOP EXECUTE format('CREATE OPERATOR own.%s (LEFTARG = %s, RIGHTARG = %s, FUNCTION = own.%I)', f.oprname, f.oprleft, f.oprright, f.proname); END LOOP;
	FOR f IN SELECT typname FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype = 'b' AND typname !~ '^_'
	LOOP EXECUTE format('CREATE DOMAIN own.%I AS pg_catalog.%1$I CHECK (false)', f.typname); END LOOP;
END $$`

func TestCaptureUsesNothingInTheWritersSearchPath(t *testing.T) {
	const tables = `CREATE TABLE keyed (id int PRIMARY KEY, at timestamp, f float8, b bytea); CREATE TABLE keyless (id int);
		CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF parted DEFAULT;
		GRANT ALL ON keyed, keyless, parted TO guest`
	c := connect(t, "postgres", testdb.Plain)
	src, dst := c.open(tables), c.open()
	s := src.Captured()
	dst.Load(s)
	src.As(testdb.Superuser).Exec(doubles,
		"CREATE FUNCTION replicate_layout(regclass) RETURNS int2[] IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RAISE 'an overload ran'; END $$")
	writer := src.As(testdb.Guest, "search_path=own,pg_catalog,public")
	fails(c, writer.Try("SELECT 1 = 1"), "the double of int4eq ran")
	for _, table := range []string{"keyed", "keyless", "parted"} {
		writer.Exec("INSERT INTO "+table+" VALUES (1)", "UPDATE "+table+" SET id = 2", "INSERT INTO "+table+" VALUES (3), (4)",
			"UPDATE "+table+" SET id = id OPERATOR(pg_catalog.+) 10", "DELETE FROM "+table+" WHERE id OPERATOR(pg_catalog.>) 12")
		dst.Sync(s).Want("SELECT id FROM "+table, "12")
	}
	tx, path := writer.Begin(sql.LevelDefault, "UPDATE keyed SET id = 5; TRUNCATE keyless"), ""
	check(c, errors.Join(tx.QueryRowContext(c.Context(), "SHOW search_path").Scan(&path), tx.Commit()))
	fixture.Equal(c, "the search path after a write", "own,pg_catalog,public", path)
}

func TestCaptureIsExactUnderEachOfTheWritersSettings(t *testing.T) {
	c := connect(t, "postgres", testdb.Plain)
	src := c.open("CREATE TABLE t (id serial PRIMARY KEY, day date, at timestamptz, f float8, b bytea)")
	s := src.Captured()
	dst := c.open().Load(s)
	const row = `(DEFAULT, '2026-02-03', '1900-02-03 04:05:06.7+00', 0.1::float8 + 0.2, '\x5c00ff')`
	for _, setting := range []string{
		"DateStyle = 'SQL, DMY'", "DateStyle = 'ISO, DMY'", "TimeZone = 'Asia/Kolkata'", "extra_float_digits = 0", "bytea_output = escape",
	} {
		for _, write := range []string{"INSERT INTO t VALUES " + row + ", " + row, "UPDATE t SET f = f / 7"} {
			src.Exec("BEGIN; SET LOCAL " + setting + "; " + write + "; COMMIT")
			dst.Sync(s).Same(src)
		}
	}
}
