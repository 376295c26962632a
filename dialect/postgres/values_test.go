package postgres_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
	"uuid"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/dialect/sqlite"
	"github.com/replicate/replicate/internal/testdb"
)

const userTypes = `CREATE TYPE mood AS ENUM ('up', 'it''s "so", so', 'a\b', 'NULL'); CREATE DOMAIN code AS varchar(3) CHECK (VALUE <> 'bad');
	CREATE DOMAIN codes AS code[]; CREATE TYPE pair AS (n int, m mood, at timestamptz); CREATE TYPE floats AS RANGE (SUBTYPE = float8);`

// typed lists, for each type, the values that are easiest to get wrong.
var typed = []struct {
	declared string
	values   []string
}{
	{"numeric", []string{"NaN", "-Infinity", "1.500", "0.000000000000000000000000000001"}},
	{"numeric(28,8)", []string{"12345678901234567890.12345678", "-0.1"}},
	{"numeric(3,-2)", []string{"12300"}},
	{"float8", []string{"NaN", "-Infinity", "5e-324", "0.30000000000000004"}},
	{"float4", []string{"0.1", "3.4028235e38", "Infinity", "16777216"}},
	{"money", []string{"-1234.56"}},
	{"text", []string{"", "NULL", "\\N\t\r\n\\.\n", `("ž",{\})`}},
	{"char(4)", []string{"", "a", " b c"}},
	{"bytea", []string{"", `\x00`, `\x5c78ff`}},
	{"json", []string{"null", `"null"`, "1.50", `{"b": 1,  "b": "\u0000"}`}},
	{"jsonb", []string{"null", "1.50", `{"a": [1e30, "\\"]}`}},
	{"uuid", []string{"12345678-1234-1234-1234-1234567890e1"}},
	{"date", []string{"2024-03-04", "infinity", "0044-03-15 BC", "12345-01-02"}},
	{"time", []string{"24:00:00", "00:00:00.000001"}},
	{"timetz", []string{"02:30:00+05:45"}},
	{"timestamp", []string{"2024-03-31 02:30:00", "-infinity", "0001-12-31 23:59:59.5 BC"}},
	{"timestamptz", []string{"2024-10-27 02:30:00+02", "2024-10-27 02:30:00+01", "1800-01-02 03:04:05+00", "infinity"}},
	{"interval", []string{"-1 days -02:00:00", "-1 years +2 days -00:00:00.000001", "1 mon"}},
	{"bit(3)", []string{"010"}},
	{"varbit", []string{"", "0011"}},
	{"inet", []string{"192.0.2.1", "2001:db8::/32"}},
	{"point", []string{"(0.30000000000000004,-1)"}},
	{"box[]", []string{"{(1,1),(0,0);(3,3),(2,2)}"}},
	{"xml", []string{"<a b='c'/> text"}},
	{"tsvector", []string{"'a b':1A c", ""}},
	{"tstzrange", []string{"[2024-03-04 05:06:07+01,)", "empty"}},
	{"int[]", []string{"{}", "{{1,NULL},{3,4}}", "[-1:0]={1,2}"}},
	{"text[]", []string{`{NULL,"NULL","","a,\"\\"}`}},
	{"bytea[]", []string{`{"\\x00ff",""}`}},
	{"json[]", []string{`{"{\"a\": 1}","null",NULL}`}},
	{"timestamptz[]", []string{`{"2024-03-04 05:06:07.5+01",infinity}`}},
	{"numeric(4,2)[]", []string{"{1.5,NaN}"}},
	{"mood", []string{`it's "so", so`, `a\b`, "NULL"}},
	{"mood[]", []string{`{up,"NULL",NULL}`}},
	{"code", []string{"žžž"}},
	{"codes", []string{"{abc}"}},
	{"pair", []string{"(,,)", `(1,up,"2024-03-04 05:06:07+01")`}},
	{"floats", []string{"[0.1,0.30000000000000004)"}},
}

// typedTables returns a table with a column of each type, one like it without a
// key, and a query for n rows of those values and NULLs.
func typedTables(n int) (schema, rows string) {
	var columns, values []string
	for i, c := range typed {
		columns = append(columns, fmt.Sprintf("c%d %s", i, c.declared))
		literals := dialect.Join(c.values, ", ", func(_ int, v string) string { return "$$" + v + "$$" })
		values = append(values, fmt.Sprintf("(ARRAY[%s])[n %% 5]::%s", literals, c.declared))
	}
	return userTypes + "CREATE TABLE keyed (id int PRIMARY KEY, " + strings.Join(columns, ", ") + "); CREATE TABLE keyless (LIKE keyed);",
		fmt.Sprintf("SELECT n, %s FROM generate_series(1, %d) n", strings.Join(values, ", "), n)
}

// oddSettings change how the server reads or writes values and literals.
var oddSettings = []string{
	"TimeZone=Europe/Berlin", "IntervalStyle=sql_standard", "extra_float_digits=-5", "bytea_output=escape", "standard_conforming_strings=off",
}

func TestValuesArriveWhateverTheSettings(t *testing.T) {
	schema, many := typedTables(bulk)
	_, few := typedTables(5)
	eachClient(t, func(c client) {
		src, dst, healed := c.open(schema, "INSERT INTO keyed "+many, "INSERT INTO keyless "+few), c.open(), c.open(schema)
		settings := oddSettings
		if c.driver == "pgx" { // lib/pq insists on ISO
			settings = append([]string{"DateStyle=SQL,DMY"}, settings...)
		}
		writer, target := src.As(c.role, settings...), dst.As(c.role, append(settings[1:], "TimeZone=America/St_Johns")...)
		s := writer.Captured()
		target.Load(s)
		dst.Same(src)
		for _, transaction := range []string{
			"UPDATE keyed SET id = -id WHERE id <= 5; UPDATE keyless SET id = -id",
			"INSERT INTO keyless SELECT * FROM keyed; DELETE FROM keyed WHERE id > 0",
			"TRUNCATE keyless",
		} {
			writer.Exec(transaction)
			target.Sync(s)
			dst.Same(src)
			target.Verified(s)
		}
		for id := -5; id < 0; id++ {
			check(c, healed.As(c.role, settings...).Heal(s, update("keyed", nil, row{"id": id})))
		}
		healed.Same(src)
		check(c, s.Uninstall(c.Context()))
		src.Want("SELECT proname FROM pg_proc WHERE proname ~ '^replicate_'")
	})
}

func TestValuesComeBackFromSQLite(t *testing.T) {
	c := connect(t, "postgres", testdb.Plain)
	schema, rows := typedTables(5)
	src, back, lite := c.open(schema, "INSERT INTO keyed "+rows), c.open(schema), testdb.SQLite(t)
	a, err := replicate.NewApplier(c.Context(), lite, sqlite.Dialect{}, replicate.ApplierConfig{})
	check(c, err)
	_, err = replicate.Load(c.Context(), src.Source(), a, replicate.LoadConfig{})
	check(c, err)
	s, err := replicate.NewSource(c.Context(), lite, sqlite.Dialect{}, replicate.SourceConfig{})
	check(c, err)
	back.Load(s)
	back.Same(src)
}

func TestValuesThatNeedNoRoundingArrive(t *testing.T) {
	replayAll(t, history{
		name: "intervals and times", schema: "CREATE TABLE t (span interval(0) PRIMARY KEY, at timetz(1), days interval day[])",
		rows:   `INSERT INTO t SELECT n * interval '1s', '03:04:05.5+01', '{"2 days",NULL}' FROM generate_series(1, 300) n`,
		writes: []string{"UPDATE t SET span = -span, at = NULL WHERE span < '3s'"},
	})
}

// Types of one kind differ in their binary form, which a load must not pass on.
func TestLoadConvertsBetweenTypesOfOneKind(t *testing.T) {
	eachDriver(t, func(c client) {
		src := c.open(`CREATE TABLE a (v json); CREATE TABLE b (v jsonb); CREATE TABLE c (v int4); CREATE TABLE d (v interval);
			INSERT INTO a VALUES ('[1]'); INSERT INTO b VALUES ('[1]'); INSERT INTO c VALUES (1); INSERT INTO d VALUES ('1.5s')`)
		dst := c.open("CREATE TABLE a (v jsonb); CREATE TABLE b (v json); CREATE TABLE c (v int8); CREATE TABLE d (v interval(1))")
		dst.Load(src.Source())
		dst.Same(src)
		conflict(c, c.open("CREATE TABLE d (v interval(0))").TryLoad(src.Source("d")), replicate.Rejected, "round")
	})
}

func TestGoValuesKeepTheirMeaning(t *testing.T) {
	eachDriver(t, func(c client) {
		d := c.open("CREATE TABLE t (id int PRIMARY KEY, at timestamptz, day date, list text[], grid int[], doc jsonb)")
		check(c, d.As(c.role, oddSettings...).Apply(insert("t", row{
			"id": 1, "at": time.Date(2024, 10, 27, 9, 30, 0, 0, time.Local), "day": time.Date(2024, 3, 31, 0, 0, 0, 0, time.Local),
			"list": []string{"NULL", `a,"b`}, "grid": [][]int{{1, 2}, {3, 4}}, "doc": map[string]int{"a": 1},
		})))
		d.Want(`SELECT at = '2024-10-27 00:30Z', day, list = ARRAY['NULL', 'a,"b'], grid[2][1], doc->'a' FROM t`, "t,2024-03-31,t,3,1")
	})
}

func TestValueThatDoesNotFitIsRefused(t *testing.T) {
	// Where the server refuses a value by itself, its message stands for the column's name.
	for _, tc := range []struct{ declared, value, message string }{
		{"varchar(3)", "abc ", "odd"}, {"char(3)", "abcd", "odd"}, {"varchar(3)[]", `{"abc "}`, "odd"}, {"codes", "{abcd}", "odd"},
		{"numeric(4,2)", "1.005", "odd"}, {"numeric(3,-2)", "150", "odd"}, {"numeric(4,2)[]", "{1.005}", "odd"}, {"float4", "0.123456789012", "odd"},
		{"timestamp(0)", "2024-01-02 03:04:05.5", "odd"}, {"timetz(0)", "03:04:05.5+01", "odd"},
		{"timestamp(0)[]", `{"2024-01-02 03:04:05.5"}`, "odd"}, {"date[]", `{"2024-01-02 03:04:05"}`, "odd"},
		{"interval(0)", "00:00:01.5", "odd"}, {"interval day", "1 day 02:00:00", "odd"}, {"interval(0)[]", "{00:00:01.5}", "odd"},
		{"code", "bad", "code_check"}, {"mood", "sideways", "enum mood"}, {"bit(3)", "0101", "bit(3)"}, {"varbit(3)", "0101", "bit varying(3)"},
		{"name", strings.Repeat("ž", 32), "odd"}, {`"char"`, "ab", "odd"}, {"money", "1.005", "odd"},
		{"jsonb", `"\u0000"`, "Unicode"},
	} {
		t.Run(tc.declared, func(t *testing.T) {
			c := connect(t, "pgx", testdb.Plain)
			d := c.open(userTypes, "CREATE TABLE t (id int PRIMARY KEY, odd "+tc.declared+"); INSERT INTO t VALUES (0)")
			conflict(c, d.Apply(update("t", nil, row{"id": 0, "odd": tc.value})), replicate.Rejected, "t(id=0)", tc.message)
			many := inserts("t", bulk, func(id int) row { return row{"id": id, "odd": nil} })
			many[6].New["odd"] = tc.value
			conflict(c, d.Apply(many...), replicate.Rejected, "t(id=7)", tc.message)
			d.Want("t", "0,")
		})
	}
}

func TestEverySpellingOfAUUID(t *testing.T) {
	const text = "f81d4fae-7dec-11d0-a765-00a0c91e6bf6"
	code := uuid.MustParse(text)
	spellings := []any{code, [16]byte(code), code[:], strings.ToUpper(text), "{" + text + "}", "urn:uuid:" + text, strings.ReplaceAll(text, "-", "")}
	eachDriver(t, func(c client) {
		d := c.open("CREATE TABLE t (id int PRIMARY KEY, one uuid, many uuid[])")
		check(c, d.Apply(inserts("t", len(spellings), func(id int) row { return row{"id": id, "one": spellings[id-1], "many": []uuid.UUID{code}} })...))
		d.Want("SELECT DISTINCT one, many FROM t", text+",{"+text+"}")
	})
}

func TestSlicesAreTheSameAfterJSON(t *testing.T) {
	c := connect(t, "pgx", testdb.Plain)
	raw := []json.RawMessage{[]byte(`"1"`), []byte("null"), nil}
	sent := row{
		"b": [][]byte{{1, 2}, nil}, "docs": raw, "doc": raw, "f": [][]float64{{math.Inf(1), 0.5}},
		"seen": []time.Time{time.Date(2024, 1, 2, 3, 4, 5, 0, time.Local)},
	}
	var received row
	data, err := json.Marshal(sent)
	check(c, errors.Join(err, json.Unmarshal(data, &received)))
	d := c.open("CREATE TABLE t (b bytea[], docs jsonb[], doc jsonb, f float8[], seen timestamp[])")
	check(c, d.Apply(insert("t", sent), insert("t", received)))
	d.Want(`SELECT count(*) FROM t WHERE b = ARRAY['\x0102'::bytea, NULL] AND docs = ARRAY['"1"'::jsonb, 'null', NULL]
		AND doc = '["1", null, null]' AND f = '{{Infinity,0.5}}' AND seen = '{2024-01-02 03:04:05}'`, "2")
}
