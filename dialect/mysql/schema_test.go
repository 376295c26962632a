package mysql_test

import (
	"strings"
	"testing"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/fixture"
)

func TestForeignKeysInTheCatalog(t *testing.T) {
	t.Parallel()
	d := open(t, "CREATE TABLE `g``r, id` (x int, `y)` int, PRIMARY KEY (x, `y)`), UNIQUE (`y)`, x));"+
		"CREATE TABLE pin (a int, b int COMMENT '\n  CONSTRAINT `no` FOREIGN KEY (`a`) REFERENCES `pin` (`a`)',"+
		"CONSTRAINT `fk é` FOREIGN KEY (B, a) REFERENCES `g``r, id` (`Y)`, X) ON UPDATE SET NULL ON DELETE RESTRICT)").As("root", dsns["latin1"])
	fixture.Equal(t, "keys", []dialect.ForeignKey{{
		Name: "fk é", Table: "pin", Columns: []string{"b", "a"}, Parent: "g`r, id", ParentColumns: []string{"y)", "x"}, OnUpdate: dialect.SetNull,
	}}, d.Graph().Parents("pin"))
}

func TestDefaultsAndChecks(t *testing.T) {
	t.Parallel()
	const schema = `CREATE TABLE v (id int PRIMARY KEY, a varchar(9) DEFAULT 'it''s é', b varchar(9) DEFAULT 'a\\b', c varchar(9) DEFAULT 'NULL', d varchar(9) DEFAULT '',
		e decimal(4,1) DEFAULT -1.5, f date DEFAULT '2020-01-02', g varchar(9) DEFAULT (concat('é''', '\\')), h int DEFAULT (1 + 2), i bit(3) DEFAULT b'101',
		j varbinary(3) DEFAULT 'ab', k enum('x','y') DEFAULT 'y', n int, CHECK (n > 0))`
	src := open(t, schema, "INSERT INTO v (id) VALUES (1)")
	const query = "SELECT a, b, c, d, e, f, g, h, i, j, k FROM v"
	// A row that is deleted and inserted in one batch returns to its defaults.
	dst := open(t, schema, "INSERT INTO v VALUES (1, '', '', '', 'x', 0, NULL, '', 0, 0, '', 'x', 1)")
	check(t, dst.Apply(remove("v", row{"id": 1}), insert("v", row{"id": 1})))
	dst.Want(query, src.Rows(query)...)

	for _, dst := range []*database{open(t), fixture.Postgres(t), fixture.SQLite(t)} {
		dst.Load(src.Source()).Exec("INSERT INTO v (id) VALUES (2)").Want("SELECT a, c, d, e, k FROM v WHERE id = 2", `it's é NULL  -1.5 y`)
		conflict(t, dst.Apply(insert("v", row{"id": 3, "n": 0})), replicate.Rejected)
	}
}

func TestUnusualTables(t *testing.T) {
	long := strings.Repeat("é", 40)
	history{
		schema: `CREATE TABLE parted (id int PRIMARY KEY, n int) PARTITION BY HASH (id) PARTITIONS 2; CREATE TABLE prefixed (k text, n int, PRIMARY KEY (k(3)));
			CREATE TABLE veiled (id int PRIMARY KEY, n int INVISIBLE); CREATE TABLE ` + long + ` (id int PRIMARY KEY, _old int, layout int)`,
		rows: "INSERT INTO parted VALUES (1, 1); INSERT INTO prefixed VALUES ('abcd', 1); INSERT INTO veiled (id, n) VALUES (1, 1); INSERT INTO " + long + " VALUES (1, 1, 1)",
		writes: []string{
			"UPDATE parted SET id = 2; UPDATE prefixed SET k = 'abce'; UPDATE veiled SET n = 2; UPDATE " + long + " SET _old = 2",
			"DELETE FROM prefixed; INSERT INTO prefixed VALUES ('abcf', 2)",
		},
	}.replay(t)
}

func TestKeyToColumnsThatAreNotUnique(t *testing.T) {
	t.Parallel()
	const schema = `SET @unused = 0 /*!80400 , restrict_fk_on_non_standard_key = 0 */; CREATE TABLE p (a int, b int, PRIMARY KEY (a, b));
		CREATE TABLE c (id int PRIMARY KEY, a int, FOREIGN KEY (a) REFERENCES p (a)` + cascades + ")"
	src := open(t, schema, "INSERT INTO p VALUES (1, 1), (1, 2), (2, 1); INSERT INTO c VALUES (1, 1), (2, 2)")
	s := src.Captured()
	dst := open(t).Load(s)
	src.Exec("DELETE FROM p WHERE b = 2")
	dst.Sync(s).Same(src)
}
