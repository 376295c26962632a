package mysql_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/fixture"
	"github.com/replicate/replicate/internal/testdb"
)

// A sample is a column type and two values.
type sample [3]string

var samples = []sample{
	{"tinyint", "-128", "127"}, {"tinyint unsigned", "0", "255"}, {"boolean", "1", "7"}, {"mediumint unsigned", "0", "16777215"},
	{"int(6) zerofill", "8", "4294967295"}, {"bigint", "-9223372036854775808", "9223372036854775807"}, {"bigint unsigned", "0", "18446744073709551615"},
	{"bit(1)", "0", "1"}, {"bit(64)", "49", "18446744073709551615"}, {"year", "0", "2155"},
	{"decimal(65,30)", "-0.000000000000000000000000000001", "12345678901234567890123456789012345.5"}, {"decimal(6,2) zerofill", "0", "1.5"},
	{"float", "0.1", "16777215"}, {"float", "-3.4028234e38", "1.17549435e-38"}, {"float(7,2)", "0.1", "12345.67"},
	{"double", "0.30000000000000004e0", "1.7976931348623157e308"}, {"double", "5e-324", "-1e15"}, {"double(12,3)", "0.1", "123456789.123"},
	{"char(5)", "''", "' a'"}, {"varchar(9)", `'p\0q\\''?'`, "'ž日😀 '"}, {"varchar(9) CHARACTER SET latin1", "'é€'", "'null'"},
	{"varchar(9) CHARACTER SET utf16", "'😀'", "''"}, {"text", "''", "REPEAT('é', 32000)"}, {"longtext", "'-'", "REPEAT('😀a', 30000)"},
	{"binary(3)", "x'00'", "x'ff2000'"}, {"varbinary(9)", "''", "x'00275cff'"}, {"longblob", "''", "REPEAT(x'00ff', 70000)"},
	{"enum('2','1','é''')", "'1'", "'é'''"}, {"set('a','b','c')", "''", "'a,c'"}, {"json", "'null'", `'{"a": [1.5, 18446744073709551615, "é\\n😀"]}'`},
	{"date", "'0000-00-00'", "'2019-06-00'"}, {"date", "'0001-01-01'", "'0007-03-02'"}, {"time(6)", "'-838:59:58.5'", "'00:00:00.000001'"},
	{"datetime(6)", "'2024-03-31 02:30:00'", "'9999-12-31 23:59:59.999999'"}, {"datetime", "'0000-00-00 00:00:00'", "'2019-06-00 01:02:03'"},
	{"timestamp(6)", "'2024-10-27 00:30:00.000001'", "'2024-10-27 01:30:00'"}, {"timestamp", "'0000-00-00 00:00:00'", "'2038-01-19 03:14:07'"},
	{"geometry", "POINT(1, 2.5)", "ST_GeomFromText('LINESTRING(0 0, 1 1)', 4326)"},
}

var mariaDBSamples = []sample{
	{"uuid", "'123e4567-e89b-12d3-a456-426614174000'", "'00000000-0000-0000-0000-000000000000'"}, {"inet6", "'::1'", "'2001:db8::ff'"}, {"inet4", "'0.0.0.0'", "'192.0.2.1'"},
}

// dsns are settings that must make no difference.
var dsns = map[string]string{
	"default":     "",
	"parseTime":   "parseTime=true&loc=Asia%2FTokyo&time_zone='-08:00'&clientFoundRows=true",
	"interpolate": "interpolateParams=true&sql_mode='NO_BACKSLASH_ESCAPES'&autocommit=0",
	"latin1":      "charset=latin1&sql_quote_show_create=0&sql_select_limit=1&sql_safe_updates=1&foreign_key_checks=0",
	"sql_mode":    "sql_mode='ANSI,TRADITIONAL,PAD_CHAR_TO_FULL_LENGTH,HIGH_NOT_PRECEDENCE,NO_UNSIGNED_SUBTRACTION'&sql_auto_is_null=1",
}

func TestEveryType(t *testing.T) {
	t.Parallel()
	all := samples
	if testdb.SharedMySQL(t).MariaDB {
		all = append(mariaDBSamples, all...)
	}
	each := func(render func(i int, s sample) string) string { return dialect.Join(all, ", ", render) }
	columns := each(func(i int, s sample) string { return fmt.Sprintf("c%d %s NULL", i, s[0]) })
	values := func(n int) string {
		return each(func(_ int, s sample) string { return []string{"NULL", s[1], s[2]}[n%3] })
	}
	schema := "CREATE TABLE top (id int PRIMARY KEY); CREATE TABLE `vé?` (id int PRIMARY KEY, top int, " + columns + ", FOREIGN KEY (top) REFERENCES top (id)" + cascades + `);
		CREATE TABLE heap (id int, top int, ` + columns + "); CREATE TABLE leaf (id int PRIMARY KEY, v int, FOREIGN KEY (v) REFERENCES `vé?` (id)" + cascades + ")"
	fill := fmt.Sprintf("INSERT INTO top VALUES (1); INSERT INTO `vé?` VALUES (0, 1, %s), (1, 1, %s), (2, 1, %s); INSERT INTO heap SELECT * FROM `vé?`", values(0), values(1), values(2))
	same := func(dst, src *database) {
		dst.Helper()
		for i, s := range all {
			// The server would round a float to six digits.
			query := fmt.Sprintf("SELECT id, top, c%d%s FROM ", i, map[bool]string{true: " + 0e0"}[s[0] == "float"])
			query += "`vé?` UNION ALL " + query + "heap"
			fixture.Equal(dst, s[0], src.Rows(query), dst.Rows(query))
		}
	}
	for name, dsn := range dsns {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			src := open(t, schema, fill).As("root", dsn)
			s := src.Captured()
			dst := open(t).As("root", dsn).Load(s)
			same(dst, src)

			// One applier, since statements are prepared once they have recurred.
			a := dst.Applier(replicate.ApplierConfig{})
			for turn := 1; turn <= 4; turn++ {
				for _, table := range []string{"`vé?`", "heap"} {
					for id := range 3 {
						src.Exec(fmt.Sprintf("UPDATE %s SET %s WHERE id = %d", table,
							each(func(i int, s sample) string {
								return fmt.Sprintf("c%d = %s", i, []string{"NULL", s[1], s[2]}[(id+turn)%3])
							}), id))
					}
				}
				same(dst.SyncBy(a, s), src)
			}
			src.Exec("SET NAMES latin1, time_zone = '+02:00', sql_mode = 'PAD_CHAR_TO_FULL_LENGTH'; UPDATE top SET id = 2; UPDATE heap SET top = 2;" +
				"SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = ''")
			same(dst.SyncBy(a, s), src)
			dst.Verified(s)

			healed := open(t, schema).As("root", dsn)
			check(t, healed.Heal(s, insert("leaf", row{"id": 0, "v": 0}), insert("leaf", row{"id": 1, "v": 1}), insert("leaf", row{"id": 2, "v": 2})))
			same(healed.Exec("INSERT INTO heap SELECT * FROM `vé?`"), src)
		})
	}
}

func TestValuesThatPostgresLacks(t *testing.T) {
	t.Parallel()
	for _, s := range []sample{{"date", "'0000-00-00'"}, {"date", "'2019-06-00'"}, {"time", "'100:00:00'"}, {"text", `'p\0q'`}} {
		src := open(t, "CREATE TABLE v (id int PRIMARY KEY, odd "+s[0]+" NOT NULL); INSERT INTO v VALUES (41, "+s[1]+")").As("root", "parseTime=true")
		conflict(t, fixture.Postgres(t).TryLoad(src.Source()), replicate.Rejected, "41", "odd")
	}
	src := open(t, "CREATE TABLE v (d date PRIMARY KEY); INSERT INTO v VALUES ('0001-01-01'), ('0007-03-02')").As("root", "parseTime=true")
	fixture.Postgres(t).Load(src.Source()).Want("SELECT d::text FROM v", "0001-01-01", "0007-03-02")
}

func TestValuesAreNotAltered(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		kind  string
		value any
	}{
		{"tinyint", 128}, {"int unsigned", -1}, {"bit(3)", 8}, {"decimal(4,1)", "1.25"}, {"float", 0.1234567891}, {"varchar(2)", "ab "}, {"binary(3)", []byte("a")},
		{"tinytext", strings.Repeat("é", 128)}, {"varchar(9) CHARACTER SET latin1", "日"}, {"varchar(9) CHARACTER SET utf8mb3", "😀"}, {"json", "{"},
		{"datetime", "2020-01-02 03:04:05.5"}, {"timestamp", "1960-01-01 00:00:00"}, {"time", "839:00:00"}, {"date", "2019-02-30"},
		{"enum('a','b')", "c"}, {"enum('a','b')", "2"}, {"enum('a','b')", "A"}, {"set('a','b')", "3"}, {"year", 1900}, {"year", 5}, {"double(5,1)", 1.25},
		{"blob", make([]byte, 1<<16)}, {"tinytext CHARACTER SET latin1", strings.Repeat("é", 256)},
	} {
		t.Run(fmt.Sprintf("%s %.9v", c.kind, c.value), func(t *testing.T) {
			d := open(t, "CREATE TABLE v (id int PRIMARY KEY, odd "+c.kind+" NULL); INSERT INTO v VALUES (41, NULL)").As("root", "sql_mode=''")
			conflict(t, d.Apply(insert("v", row{"id": 42, "odd": c.value})), replicate.Rejected, "42")
			conflict(t, d.Apply(update("v", nil, row{"id": 41, "odd": c.value})), replicate.Rejected, "41")
			d.Want("v", "41 NULL")
		})
	}
}

func TestKeysOutsideTheCharacterSet(t *testing.T) {
	t.Parallel()
	d := open(t, "CREATE TABLE w (k varchar(9) CHARACTER SET latin1 PRIMARY KEY, n int); INSERT INTO w VALUES ('?', 1)")
	// Either may be refused, but neither may take the row for its own.
	t.Log(d.Apply(remove("w", row{"k": "日"})), d.Apply(update("w", nil, row{"k": "日", "n": 2})))
	d.Want("w", "? 1")
	answer, err := d.Source().Answer(t.Context(), replicate.Request{Missing: []replicate.RowKey{{Table: "w", Key: row{"k": "日"}}}})
	check(t, err)
	fixture.Equal(t, "rows", nil, answer.Rows)
}

func TestKeysThatDifferOnlyInSpelling(t *testing.T) {
	t.Parallel()
	src := fixture.Postgres(t, "CREATE TABLE word (k varchar(9) PRIMARY KEY); INSERT INTO word VALUES ('ab'), ('AB'), ('ab '), ('áb')")
	s := src.Captured()
	dst := open(t).Load(s)
	dst.Want("word", "ab", "AB", "ab ", "áb")
	for _, pair := range []string{"('ab'), ('AB')", "('ab'), ('áb')"} {
		two := fixture.SQLite(t, "CREATE TABLE word (k varchar(9) PRIMARY KEY); INSERT INTO word VALUES "+pair)
		fails(t, open(t, "CREATE TABLE word (k varchar(9) PRIMARY KEY)").TryLoad(two.Source()), "word")
	}
	src.Exec("DELETE FROM word WHERE k = 'AB'")
	dst.Sync(s).Want("word", "ab", "ab ", "áb")

	lax := open(t, `CREATE TABLE p (k varchar(9) PRIMARY KEY); CREATE TABLE c (id int PRIMARY KEY, k varchar(9), FOREIGN KEY (k) REFERENCES p (k));
		INSERT INTO p VALUES ('ab'); INSERT INTO c VALUES (1, 'AB')`)
	conflict(t, fixture.Postgres(t).TryLoad(lax.Source()), replicate.MissingParent, "AB")
}

func TestChangesOfSpellingArrive(t *testing.T) {
	history{
		schema: "CREATE TABLE pet (id int PRIMARY KEY, name varchar(9)); CREATE TABLE tag (name varchar(9) PRIMARY KEY); CREATE TABLE heap (name varchar(9))",
		rows:   "INSERT INTO pet VALUES (1, 'rex'); INSERT INTO tag VALUES ('rex'); INSERT INTO heap VALUES ('rex'), ('REX'), ('réx'), ('rex ')",
		writes: []string{
			"UPDATE pet SET name = 'Rex'; UPDATE tag SET name = 'Rex'; DELETE FROM heap WHERE HEX(name) = HEX('REX')",
			"UPDATE pet SET name = 'Rex '; UPDATE tag SET name = 'Réx'; DELETE FROM heap WHERE HEX(name) = HEX('rex ')",
			"UPDATE pet SET name = NULL; DELETE FROM tag; INSERT INTO tag VALUES ('rex')", "UPDATE pet SET name = ''",
		},
	}.replay(t)
}

func TestSakila(t *testing.T) {
	if testing.Short() {
		t.Skip("Sakila takes some seconds")
	}
	t.Parallel()
	src := open(t)
	testdb.SharedMySQL(t).Script(t, src.Database, testdb.Sample(t, "sakila.mysql"))
	s := src.Captured()
	targets := []*database{open(t).Load(s), fixture.Postgres(t).Load(s), fixture.SQLite(t).Load(s)}
	src.Exec(`UPDATE film SET film_id = 2000, title = 'RENAMED' WHERE film_id = 1; UPDATE customer SET customer_id = 700 WHERE customer_id = 1;
		DELETE FROM rental WHERE customer_id = 3; INSERT INTO payment (customer_id, staff_id, amount, payment_date) VALUES (2, 1, 1.99, NOW())`)
	for _, dst := range targets {
		dst.Sync(s).Verified(s)
		query := "SELECT count(*), count(rental_id), sum(customer_id) FROM payment"
		dst.Want(query, src.Rows(query)...)
	}
	targets[0].Same(src)
}

// Verify reads a page at a time, each from the last key of the one before.
func TestPagesOfEveryKey(t *testing.T) {
	t.Parallel()
	for _, s := range []sample{
		{"time(6)", "SEC_TO_TIME(i * 0.000001)"}, {"timestamp(1)", "FROM_UNIXTIME(1729989000 + i * 60.5)"}, {"bigint unsigned", "18446744073709551615 - i"},
		{"bit(64)", "18446744073709551615 - i"}, {"decimal(30,10)", "12345678901234567890 + i / 10000"}, {"float", "i / 7"}, {"year", "1950 + i"},
		{"varchar(9) CHARACTER SET latin1", "CONCAT(ELT(i % 3 + 1, 'é', 'F', 'e'), i)"}, {"binary(2)", "CHAR(i * 2)"},
	} {
		t.Run(s[0], func(t *testing.T) {
			src := open(t, "CREATE TABLE v (k "+s[0]+" NOT NULL PRIMARY KEY)",
				"INSERT INTO v WITH RECURSIVE s (i) AS (SELECT 1 UNION SELECT i + 1 FROM s WHERE i < 100) SELECT "+s[1]+" FROM s")
			s := src.Source()
			dst := open(t).Load(s).Exec("DELETE FROM v ORDER BY k DESC LIMIT 50")
			table := dst.Verify(s, replicate.VerifyConfig{Repair: true}).Tables[0]
			fixture.Equal(t, "rows, missing and extra", []int64{100, 50, 0}, []int64{table.Rows, table.Missing, table.Extra})
			dst.Same(src)
		})
	}
}
