package postgres_test

import (
	"testing"

	"github.com/replicate/replicate"
)

const matchFull = `CREATE TABLE shelf (site int, num int, first int NOT NULL, PRIMARY KEY (site, num));
	CREATE TABLE box (id int PRIMARY KEY, site int, num int, FOREIGN KEY (site, num) REFERENCES shelf MATCH FULL ON UPDATE CASCADE);
	ALTER TABLE shelf ADD FOREIGN KEY (first) REFERENCES box`

func TestKeys(t *testing.T) {
	replayAll(t, history{
		name: "MATCH FULL in a cycle", schema: matchFull,
		rows: "WITH s AS (INSERT INTO shelf VALUES (1, 1, 1), (1, 2, 2)) INSERT INTO box VALUES (1, 1, 1), (2, 1, 2), (3, NULL, NULL)",
		writes: []string{
			"UPDATE shelf SET num = 9 WHERE num = 1; UPDATE shelf SET num = 1 WHERE num = 2; UPDATE shelf SET num = 2 WHERE num = 9",
			"WITH s AS (DELETE FROM shelf) DELETE FROM box",
		},
	}, history{
		name: "deferrable keys that swap and shift in one statement",
		schema: `CREATE TABLE seat (id int PRIMARY KEY DEFERRABLE, pos int NOT NULL UNIQUE DEFERRABLE INITIALLY DEFERRED, code int UNIQUE);
			CREATE TABLE ticket (id int PRIMARY KEY, code int REFERENCES seat (code) ON DELETE CASCADE)`,
		rows: "INSERT INTO seat SELECT n, n * 10, n FROM generate_series(1, 100) n; INSERT INTO ticket VALUES (1, 1), (2, 2)",
		writes: []string{
			"UPDATE seat SET pos = 30 - pos WHERE id < 3", "UPDATE seat SET id = 3 - id WHERE id < 3", "UPDATE seat SET id = id + 1",
			"INSERT INTO seat VALUES (500, 10, 500); UPDATE seat SET pos = 5 WHERE pos = 10 AND id <> 500",
		},
	}, history{
		name: "keys that are always generated",
		schema: `CREATE TABLE dock (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text UNIQUE);
			CREATE TABLE ship (id int PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY, dock int NOT NULL REFERENCES dock ON UPDATE CASCADE ON DELETE CASCADE)`,
		rows: "INSERT INTO dock OVERRIDING SYSTEM VALUE SELECT -n, n FROM generate_series(1, 300) n; INSERT INTO ship (id, dock) VALUES (1, -1), (2, -2)",
		writes: []string{
			"UPDATE dock SET name = 'one' WHERE id = -1", "UPDATE dock SET id = DEFAULT WHERE id = -1", "UPDATE ship SET n = DEFAULT",
			"UPDATE dock SET id = DEFAULT",
		},
	}, history{
		name: "SET NULL of one column, and a move that the log has after its parent's delete",
		schema: `CREATE TABLE p (site int, id int, PRIMARY KEY (site, id));
			CREATE TABLE c (id int PRIMARY KEY, site int NOT NULL, p int, FOREIGN KEY (site, p) REFERENCES p ON DELETE SET NULL (p))`,
		rows:   "INSERT INTO p VALUES (1, 1), (1, 2), (1, 3); INSERT INTO c VALUES (1, 1, 1), (2, 1, 3)",
		writes: []string{"WITH u AS (UPDATE c SET p = 2 WHERE p = 1) DELETE FROM p WHERE id = 1", "DELETE FROM p WHERE id = 3"},
	}, history{
		name: "values that swap under NULLS NOT DISTINCT, an expression and an exclusion",
		schema: `CREATE TABLE slot (id int PRIMARY KEY, n int UNIQUE NULLS NOT DISTINCT, name text, span int4range, EXCLUDE USING gist (span WITH &&));
			CREATE UNIQUE INDEX ON slot (lower(name))`,
		rows: "INSERT INTO slot VALUES (1, NULL, 'a', '[1,3)'), (2, 2, 'b', '[3,5)')",
		writes: []string{
			"UPDATE slot SET n = 9 WHERE id = 1; UPDATE slot SET n = NULL WHERE id = 2; UPDATE slot SET n = 2 WHERE id = 1",
			"UPDATE slot SET name = 'c' WHERE id = 1; UPDATE slot SET name = 'A' WHERE id = 2; UPDATE slot SET name = 'B' WHERE id = 1",
			"UPDATE slot SET span = NULL WHERE id = 1; UPDATE slot SET span = '[0,2)' WHERE id = 2; UPDATE slot SET span = '[4,6)' WHERE id = 1",
		},
	}, history{
		name: "keys that are equal in several spellings",
		schema: `CREATE EXTENSION citext; CREATE TABLE word (k citext, n numeric, span interval, PRIMARY KEY (k, n, span));
			CREATE TABLE usage (id int PRIMARY KEY, k citext, n numeric, span interval, FOREIGN KEY (k, n, span) REFERENCES word ON DELETE CASCADE)`,
		rows: "INSERT INTO word VALUES ('Ab', 1.0, '1 day'); INSERT INTO usage VALUES (1, 'aB', 1.00, '24 hours')",
		writes: []string{
			"UPDATE word SET k = 'AB', n = 1", "INSERT INTO usage VALUES (2, 'ab', 1.000, '1 day')", "INSERT INTO usage VALUES (3, 'ab', 1, '24 hours')",
			"DELETE FROM word",
		},
	})
}

func TestHalfNullMatchFullKeyIsRefused(t *testing.T) {
	eachClient(t, func(c client) {
		d := c.open(matchFull)
		for _, n := range []int{1, bulk} {
			conflict(c, d.Apply(inserts("box", n, func(id int) row { return row{"id": id, "site": 1, "num": nil} })...), replicate.Rejected, "box", "MATCH FULL")
		}
		d.Want("box")
	})
}

func TestLoadRefusesHalfNullMatchFullKey(t *testing.T) {
	eachClient(t, func(c client) {
		src := c.open("CREATE TABLE box (id int PRIMARY KEY, site int, num int); INSERT INTO box VALUES (1, 1, NULL)")
		dst := c.open(matchFull)
		conflict(c, dst.TryLoad(src.Source()), replicate.Rejected, "box", "MATCH FULL")
		dst.Want("box")
	})
}

// The replica role, which a trigger calls for, turns deferrable unique keys off.
func TestDeferrableKeyAdmitsNoDuplicate(t *testing.T) {
	const seats = "CREATE TABLE seat (id int PRIMARY KEY, pos int UNIQUE DEFERRABLE INITIALLY DEFERRED)"
	eachClient(t, func(c client) {
		d := c.open(seats)
		if c.role == "postgres" {
			d.Exec(stampFunction, "CREATE TRIGGER stamp BEFORE INSERT ON seat FOR EACH ROW EXECUTE FUNCTION stamp()")
		}
		src := c.open("CREATE TABLE seat (id int PRIMARY KEY, pos int); INSERT INTO seat VALUES (-1, 1), (-2, 1)")
		conflict(c, d.TryLoad(src.Source()), replicate.UniqueViolation, "seat")
		check(c, d.Apply(insert("seat", row{"id": 0, "pos": 1})))
		for _, n := range []int{1, bulk} {
			conflict(c, d.Apply(inserts("seat", n, func(id int) row { return row{"id": id, "pos": id} })...), replicate.UniqueViolation, "seat", "pos")
		}
		d.Want("seat", "0,1")
	})
}

func TestConstraintsOutsideTheGraphStayChecked(t *testing.T) {
	for name, schema := range map[string]string{
		"a deferrable exclusion": "CREATE TABLE t (id int PRIMARY KEY, n int, EXCLUDE (n WITH =) DEFERRABLE INITIALLY DEFERRED)",
		"a foreign key of one partition": `CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
			CREATE TABLE t1 PARTITION OF t DEFAULT; ALTER TABLE t1 ADD FOREIGN KEY (n) REFERENCES p`,
	} {
		t.Run(name, func(t *testing.T) {
			eachClient(t, func(c client) {
				d := c.open(schema)
				fails(c, d.Apply(inserts("t", bulk, func(id int) row { return row{"id": id, "n": 1} })...), "constraint")
				d.Want("t")
			})
		})
	}
}
