package firebird_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/dialect/firebird"
	"github.com/replicate/replicate/internal/fixture"
)

// carry requires what write puts in table T to arrive by capture and by load, in a
// table that exists and in one that Load creates. It returns the source.
func carry(t *testing.T, columns string, write func(*database)) *database {
	t.Helper()
	t.Parallel()
	table := "CREATE TABLE t (" + columns + ")"
	src := open(t, table)
	s := src.Captured()
	synced := open(t, table).Load(s)
	write(src)
	synced.Sync(s).Verified(s).Same(src, "t")
	open(t).Load(s).Verified(s).Same(src, "t")
	return src
}

func TestOneByteCharacterSet(t *testing.T) {
	const charset = " CHARACTER SET WIN1250"
	src := carry(t, "id integer PRIMARY KEY, amt numeric(18,3), c char(1)"+charset+", s varchar(4)"+charset+", long_s varchar(20000)"+charset+", b blob sub_type text"+charset, func(d *database) {
		d.Exec("INSERT INTO t VALUES (1, NULL, ' ', 'a ', NULL, '')", "INSERT INTO t VALUES (2, 7.25, 'ž', 'žžžž', 'ž', 'ž')")
		check(d, d.Apply(insert("t", row{"id": 3, "long_s": strings.Repeat("ž", 8000), "b": strings.Repeat("ž", 40_000)})))
	})
	src.Want("SELECT octet_length(long_s), octet_length(b) FROM t WHERE id = 3", "8000 40000")
	fixture.SQLite(t).Load(src.Source()).Want("SELECT id, amt, c, s FROM t", "1 NULL  a ", "2 7.250 ž žžžž", "3 NULL NULL NULL")
	conflict(src, src.Apply(insert("t", row{"id": 4, "s": "漢"})), replicate.Rejected, "T(ID=4)")
}

func TestTextAndBytes(t *testing.T) {
	src := carry(t, "id integer PRIMARY KEY, s varchar(9), c char(3), n varchar(9) CHARACTER SET NONE, o varchar(4) CHARACTER SET OCTETS,"+
		"k char(2) CHARACTER SET OCTETS, body blob sub_type text, b blob", func(d *database) {
		check(d, d.Apply(
			insert("t", row{"id": 1}),
			insert("t", row{"id": 2, "s": "", "c": "", "n": "", "o": []byte{}, "body": "", "b": []byte{}}),
			insert("t", row{"id": 3, "s": "p\x00q", "c": "😀", "n": "\xff-", "o": []byte{255, ' ', 0}, "k": []byte{0, 200}, "body": "p\x00ž ", "b": []byte{0}}),
			insert("t", row{"id": 4, "body": strings.Repeat("ž", 50_000), "b": []byte(strings.Repeat("\xff", 100_000))}),
		))
	})
	src.Want("SELECT id, octet_length(s), octet_length(n), octet_length(o), octet_length(body), octet_length(b) FROM t",
		"1 NULL NULL NULL NULL NULL", "2 0 0 0 0 0", "3 3 2 3 5 1", "4 NULL NULL NULL 100000 100000")
	conflict(src, src.Apply(insert("t", row{"id": 5, "k": []byte{1}})), replicate.Rejected, `"K"`)
	conflict(src, src.Apply(insert("t", row{"id": 5, "s": "\xff"})), replicate.Rejected, "T(ID=5)")
}

func TestNumbers(t *testing.T) {
	// Firebird checks the size of the integer behind a NUMERIC, not its digits.
	carry(t, "a numeric(4,2), b decimal(9,0), c numeric(18,18), d numeric(10,4)", func(d *database) {
		d.Exec("INSERT INTO t VALUES (327.67, 2147483647, -0.000000000000000001, 922337203685477.5807)", "INSERT INTO t VALUES (-327.68, 0, 9.2, -922337203685477.5807)")
	})
}

func TestFloats(t *testing.T) {
	floats := []float64{0, 1, -1, 0.1, math.MaxFloat64, -math.SmallestNonzeroFloat64, 0x1p-1022 - 0x1p-1074, math.Nextafter(1<<40, 0), 1<<53 - 1}
	for r := rand.New(rand.NewPCG(1, 2)); len(floats) < 500; {
		floats = append(floats, math.Ldexp(r.Float64()-0.5, r.IntN(2090)-1070))
	}
	carry(t, "id integer PRIMARY KEY, f double precision, g float", func(d *database) {
		var changes []replicate.Change
		for i, f := range floats {
			changes = append(changes, insert("t", row{"id": i, "f": f, "g": float32(i) / 7}))
		}
		check(d, d.Apply(changes...))
	})
}

func TestCaptureLetsAnInfinityBeWritten(t *testing.T) {
	t.Parallel()
	d := open(t, "CREATE TABLE t (f double precision)")
	s := d.Captured()
	dst := fixture.Postgres(t).Load(s)
	check(d, d.Try("INSERT INTO t VALUES (?)", math.Inf(-1)))
	dst.Sync(s).Want("SELECT f::text FROM t", "-Infinity")
}

func TestWideRows(t *testing.T) {
	columns, values := "id integer PRIMARY KEY, a varchar(8191), b varchar(5000)", row{"a": strings.Repeat("😀", 8191), "b": strings.Repeat("b", 5000)}
	for i := range 600 {
		columns, values[fmt.Sprint("c", i)] = columns+fmt.Sprintf(", c%d integer", i), i
	}
	carry(t, columns, func(d *database) {
		values["id"] = 1
		check(d, d.Apply(insert("t", values)))
		d.Exec("UPDATE t SET c599 = 0")
	})
}

func TestManyLongStrings(t *testing.T) {
	carry(t, "s varchar(8000)", func(d *database) {
		var changes []replicate.Change
		for i := range 130 {
			changes = append(changes, insert("t", row{"s": strings.Repeat("ž", 7000+i)}))
		}
		check(d, d.Apply(changes...))
		d.Exec("DELETE FROM t WHERE char_length(s) > 7050")
	})
}

func TestEqualRowsWithoutAKeyAreToldApart(t *testing.T) {
	carry(t, "s varchar(5) COLLATE UNICODE_CI, b blob sub_type text CHARACTER SET WIN1250", func(d *database) {
		d.Exec("INSERT INTO t VALUES ('ab', 'ž')", "INSERT INTO t VALUES ('AB', 'ž')", "INSERT INTO t VALUES ('ab ', 'ž')", "INSERT INTO t VALUES ('ab', 'ž ')")
		for _, gone := range []row{{"s": "AB", "b": "ž"}, {"s": "ab ", "b": "ž"}, {"s": "ab", "b": "ž "}} {
			check(d, d.Apply(replicate.Change{Table: "t", Op: replicate.Delete, Old: gone}))
		}
	}).Want("t", "ab ž")
}

func TestTimesKeepTheirWallClock(t *testing.T) {
	t.Parallel()
	src := open(t, "CREATE TABLE t (id integer PRIMARY KEY, d date, c time, ts timestamp)").As("SYSDBA", "timezone=Europe/Berlin")
	s := src.Captured()
	synced := open(t).As("SYSDBA", "timezone=Asia/Tokyo").Load(s)
	src.Exec("INSERT INTO t VALUES (1, '0007-03-02', '00:00:00', '2024-03-31 02:30:00')", "INSERT INTO t VALUES (2, '9999-12-31', '23:59:50.0010', '0001-01-01 00:00:10')")
	const spelled = "SELECT id, d || '', c || '', CAST(ts AS varchar(24)) FROM t"
	synced.Sync(s).Same(src, spelled)
	fixture.SQLite(t).Load(s).Want("SELECT +d, +c, +ts FROM t", "0007-03-02 00:00:00 2024-03-31 02:30:00", "9999-12-31 23:59:50.001 0001-01-01 00:00:10")
	for _, refused := range []string{"2024-01-01 00:00:00.00001", "infinity", "0000-00-00", "now"} {
		conflict(synced, synced.Apply(insert("t", row{"id": 3, "ts": refused})), replicate.Rejected, `"TS"`)
	}
}

func TestArraysAreCarriedOnlyWhenNull(t *testing.T) {
	src := carry(t, "id integer PRIMARY KEY, a integer[3], names varchar(5)[2:4, 2]", func(d *database) { d.Exec("INSERT INTO t (id) VALUES (1)") })
	conflict(src, src.Apply(insert("t", row{"id": 2, "a": "{1,2,3}"})), replicate.Rejected, "array column")
	s := src.Source()
	dst := fixture.SQLite(t).Load(s)
	check(src, src.Try("UPDATE t SET a = ?", []int32{1, 2, 3}))
	_, err := replicate.Sync(t.Context(), s, dst.Applier(replicate.ApplierConfig{}))
	fails(src, err, `"A"`, `"T"`, "array column")
	err = fixture.SQLite(t).TryLoad(s)
	fails(src, err, `"T"`, "array column")
}

func TestAnotherConnectionCharacterSetIsRefused(t *testing.T) {
	t.Parallel()
	d := open(t)
	for _, charset := range []string{"WIN1250", "NONE"} {
		_, err := replicate.Inspect(t.Context(), d.As("SYSDBA", "charset="+charset).Pool, firebird.Dialect{})
		fails(d, err, "charset=UTF8")
	}
}

func TestKeysThatDifferInTrailingSpacesAreRefused(t *testing.T) {
	t.Parallel()
	src := fixture.SQLite(t, "CREATE TABLE word (k varchar(9) PRIMARY KEY)", "INSERT INTO word VALUES ('ab'), ('AB'), ('áb')")
	s := src.Captured()
	dst := open(t).Load(s)
	src.Exec("DELETE FROM word WHERE k = 'AB'")
	dst.Sync(s).Want("word", "ab", "áb")
	src.Exec("INSERT INTO word VALUES ('ab ')")
	err := open(t).TryLoad(s)
	fails(dst, err, `"ab`)
	_, err = replicate.Sync(t.Context(), s, dst.Applier(replicate.ApplierConfig{}))
	fails(dst, err, `"ab`)
}

func TestDecimalsWiderThanFirebirds(t *testing.T) {
	t.Parallel()
	pg := fixture.Postgres(t, "CREATE TABLE t (id uuid PRIMARY KEY, n numeric(28,8), j json, at_utc timestamptz)",
		`INSERT INTO t VALUES ('12345678-1234-1234-1234-1234567890e1', 12345678901234567890.12345678, '1.50', '2024-10-27 02:30:00+02')`)
	fb := open(t).Load(pg.Source()).Verified(pg.Source())
	back := fixture.Postgres(t, "CREATE TABLE t (id uuid PRIMARY KEY, n numeric(28,8), j json, at_utc timestamptz)").Load(fb.Source())
	back.Same(pg, "SELECT t::text FROM t")
}
