package postgres_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/internal/fixture"
	"github.com/replicate/replicate/internal/testdb"
)

func edges(g *replicate.Graph) (all []string) {
	for _, table := range g.Tables() {
		for _, fk := range g.Parents(table.Name) {
			all = append(all, fmt.Sprint(fk.Table, fk.Columns, " -> ", fk.Parent, fk.ParentColumns))
		}
	}
	return all
}

const reusedNames = `CREATE SCHEMA "Far away";
	CREATE TABLE grid (x int, y int, PRIMARY KEY (x, y));
	CREATE TABLE pin (id int PRIMARY KEY, b int, a int, CONSTRAINT fk1 FOREIGN KEY (b, a) REFERENCES grid (y, x) ON UPDATE CASCADE);
	CREATE TABLE tag (id int PRIMARY KEY, pin int CONSTRAINT fk1 REFERENCES pin);
	CREATE TYPE "Far away".mood AS ENUM ('up', 'down');
	CREATE TABLE "Far away".pin (id serial PRIMARY KEY, tag int CONSTRAINT fk1 REFERENCES tag ON DELETE CASCADE, mood "Far away".mood)`

func TestReusedConstraintNamesInventNoKeys(t *testing.T) {
	eachDriver(t, func(c client) {
		d := c.open(reusedNames)
		fixture.Equal(c, "edges", []string{"Far away.pin[tag] -> tag[id]", "pin[b a] -> grid[y x]", "tag[pin] -> pin[id]"}, edges(d.Graph()))
		fixture.Equal(c, "order with another default schema", []string{"public.grid", "public.pin", "public.tag", "pin"},
			d.As(c.role, `search_path=%22Far%20away%22`).Graph().Order())
	})
}

func TestHealingCrossesSchemas(t *testing.T) {
	eachClient(t, func(c client) {
		src := c.open(reusedNames, "INSERT INTO grid VALUES (1, 2), (2, 1); INSERT INTO pin VALUES (3, 2, 1); INSERT INTO tag VALUES (4, 3)")
		dst := c.open(reusedNames)
		check(c, dst.Heal(src.Source(), insert("Far away.pin", row{"id": 5, "tag": 4})))
		dst.Want("grid", "1,2")
		dst.Want("pin", "3,2,1")
		dst.Want(`"Far away".pin`, "5,4,")
	})
}

func TestSchemas(t *testing.T) {
	replayAll(t, history{
		name: "several schemas", schema: reusedNames,
		rows:   `INSERT INTO grid VALUES (1, 2); INSERT INTO pin VALUES (1, 2, 1); INSERT INTO tag VALUES (1, 1), (2, 1); INSERT INTO "Far away".pin (tag) VALUES (1), (2)`,
		writes: []string{"UPDATE grid SET x = 7", `UPDATE "Far away".pin SET mood = 'up'`, "DELETE FROM tag WHERE id = 1"},
	}, history{
		name: "names that the library's own SQL uses",
		schema: `CREATE TABLE "T" (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY REFERENCES "T");
			CREATE TABLE x (n int, o int, x int, v int, c0 int, relation int, layout int, "new" int, "a\b'%s$$" text, PRIMARY KEY (n, o, layout));
			CREATE TABLE "v\'%d" (n int, x int, y int, m int, part int, id int)`,
		rows: `INSERT INTO "T" VALUES (1), (2); INSERT INTO t VALUES (2); INSERT INTO x VALUES (1, 2, 3, 4, 5, 6, 7, 8, '9'); INSERT INTO "v\'%d" VALUES (1, 2), (1, 2)`,
		writes: []string{
			`UPDATE x SET n = 2; UPDATE "v\'%d" SET y = 3; DELETE FROM "T" WHERE id = 1`,
			`TRUNCATE x, "v\'%d"`,
		},
	})
}

const partitions = `CREATE TABLE evt (id int, yr int, what text, PRIMARY KEY (id, yr)) PARTITION BY LIST (yr);
	CREATE TABLE evt1 PARTITION OF evt FOR VALUES IN (1);
	CREATE TABLE evt2 (gone int, what text, yr int NOT NULL, id int NOT NULL); ALTER TABLE evt2 DROP gone;
	ALTER TABLE evt ATTACH PARTITION evt2 FOR VALUES IN (2);
	CREATE TABLE note (id int PRIMARY KEY, evt int, yr int, FOREIGN KEY (evt, yr) REFERENCES evt ON UPDATE CASCADE ON DELETE CASCADE);`

const partitionRows = "INSERT INTO evt VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 2, 'c'); INSERT INTO note VALUES (1, 1, 1), (2, 2, 2)"

const inheritance = `CREATE TABLE evt (id int PRIMARY KEY, what text);
	CREATE TABLE heir (extra int, PRIMARY KEY (id)) INHERITS (evt); CREATE TABLE keyless () INHERITS (heir);
	CREATE TABLE note (id int PRIMARY KEY, evt int REFERENCES evt ON UPDATE CASCADE ON DELETE CASCADE)`

func TestPartitionsAndInheritance(t *testing.T) {
	replayAll(t, history{
		name: "partitions, one with its columns in another order", schema: partitions, rows: partitionRows,
		writes: []string{
			"UPDATE evt SET yr = 2 WHERE id = 1",
			"INSERT INTO evt2 VALUES ('d', 2, 4); UPDATE evt2 SET what = 'e' WHERE id > 2; INSERT INTO evt1 VALUES (5, 1, 'f')",
			"UPDATE evt SET yr = 3 - yr",
			"DELETE FROM evt1 WHERE id = 2",
			"TRUNCATE evt2 CASCADE",
			"INSERT INTO evt VALUES (6, 2, 'g'); TRUNCATE evt, note; INSERT INTO evt VALUES (7, 2, 'h')",
		},
	}, history{
		name: "partitions of partitions, without a key",
		schema: `CREATE TABLE hit (a int, b int) PARTITION BY LIST (a); CREATE TABLE hit1 PARTITION OF hit FOR VALUES IN (1);
			CREATE TABLE hit2 PARTITION OF hit DEFAULT PARTITION BY LIST (b);
			CREATE TABLE hit21 PARTITION OF hit2 FOR VALUES IN (1); CREATE TABLE hit22 PARTITION OF hit2 DEFAULT`,
		rows:   "INSERT INTO hit VALUES (1, 1), (1, 1), (2, 1), (2, 2), (2, 2)",
		writes: []string{"DELETE FROM hit22 WHERE ctid = '(0,1)'", "UPDATE hit SET a = 3 - a", "TRUNCATE hit2", "TRUNCATE hit"},
	}, history{
		name: "inheritance, with one key in each table", schema: inheritance,
		rows: "INSERT INTO evt VALUES (1, 'a'), (2, 'b'); INSERT INTO heir VALUES (1, 'c', 1); INSERT INTO keyless VALUES (1, 'd', 2); INSERT INTO note VALUES (1, 1)",
		writes: []string{
			"UPDATE evt SET id = 5 WHERE id = 1", "UPDATE ONLY heir SET what = 'e'", "DELETE FROM ONLY evt WHERE id = 5",
			"TRUNCATE ONLY heir", "TRUNCATE evt CASCADE",
		},
	})
}

func TestPartitionedTableIsOneTable(t *testing.T) {
	eachClient(t, func(c client) {
		d := c.open(partitions, partitionRows)
		fixture.Equal(c, "tables", []string{"evt", "note"}, d.Graph().Order())
		fixture.Equal(c, "edges", []string{"note[evt yr] -> evt[id yr]"}, edges(d.Graph()))
		check(c, d.Apply(insert("evt2", row{"id": 4, "yr": 2}), update("evt1", row{"id": 1, "yr": 1}, row{"yr": 2})))
		d.Want("evt2", "a,2,1", "b,2,2", "c,2,3", ",2,4")
		d.Want("note", "1,1,2", "2,2,2")
		conflict(c, d.Apply(insert("evt", row{"id": 5, "yr": 9})), replicate.Rejected, "evt", "partition")
	})
}

func TestNewPartitionIsCaptured(t *testing.T) {
	c := connect(t, "pgx", testdb.Plain)
	src, dst := c.open(partitions, partitionRows), c.open()
	s := src.Captured()
	dst.Load(s)
	src.Exec("CREATE TABLE evt3 PARTITION OF evt FOR VALUES IN (3)", "INSERT INTO evt3 VALUES (8, 3, 'new')")
	dst.Sync(s)
	dst.Same(src)
	src.Exec("TRUNCATE evt CASCADE", "INSERT INTO evt3 VALUES (9, 3, 'newer')")
	dst.Sync(s)
	dst.Same(src)
	check(c, s.Install(c.Context()))
	src.Exec("TRUNCATE evt3 CASCADE")
	dst.Sync(s)
	dst.Want("evt")
}

// No trigger runs for the rows of a partition that comes or goes.
func TestRepairFollowsPartitionsThatComeAndGo(t *testing.T) {
	for name, migration := range map[string]string{
		"attach": "CREATE TABLE evt3 (LIKE evt); INSERT INTO evt3 VALUES (8, 3); ALTER TABLE evt ATTACH PARTITION evt3 FOR VALUES IN (3)",
		"detach": "DELETE FROM note; ALTER TABLE evt DETACH PARTITION evt2",
		"drop":   "DELETE FROM note; UPDATE evt2 SET what = 'z'; ALTER TABLE evt DETACH PARTITION evt2; DROP TABLE evt2",
	} {
		t.Run(name, func(t *testing.T) {
			c := connect(t, "pgx", testdb.Plain)
			src, dst := c.open(partitions, partitionRows), c.open()
			s := src.Captured()
			dst.Load(s)
			src.Exec(migration)
			if name == "detach" {
				dst.Exec("CREATE TABLE evt2 (what text, yr int, id int, PRIMARY KEY (id, yr))")
			}
			check(c, s.Install(c.Context()))
			_, err := replicate.Verify(c.Context(), s, dst.Applier(replicate.ApplierConfig{}), replicate.VerifyConfig{Repair: true})
			check(c, err)
			dst.Same(src)
		})
	}
}

// Tables are copied while the keys of those before them are built.
func TestLoadGoesOnPastARefusedTableOnAnyPool(t *testing.T) {
	for _, connections := range []int{0, 1, 2} {
		t.Run(fmt.Sprint(connections), func(t *testing.T) {
			c := connect(t, "pgx", testdb.Plain)
			src := c.open("CREATE TABLE t0 (id int PRIMARY KEY); INSERT INTO t0 VALUES (1)")
			for i := 1; i < 7; i++ {
				src.Exec(fmt.Sprintf("CREATE TABLE t%d (id int PRIMARY KEY, up int); INSERT INTO t%[1]d VALUES (1, 1)", i))
			}
			src.Exec("INSERT INTO t2 VALUES (2, 9)")
			for i := 1; i < 7; i++ {
				src.Exec(fmt.Sprintf("ALTER TABLE t%d ADD FOREIGN KEY (up) REFERENCES t%d NOT VALID", i, i-1))
			}
			dst := c.open()
			dst.Pool.SetMaxOpenConns(connections)
			skip := replicate.ConflictHandler{Resolve: func(context.Context, *replicate.Conflict) replicate.Resolution { return replicate.Skip }}
			result, err := replicate.Load(c.Context(), src.Source(), dst.Applier(replicate.ApplierConfig{Conflicts: skip}), replicate.LoadConfig{})
			check(c, err)
			fixture.Equal(c, "created, rows and skipped", []int{7, 8, 1}, []int{len(result.Created), int(result.Rows), len(result.Skipped)})
			dst.Same(src.Exec("DELETE FROM t2 WHERE id = 2"))
			dst.Want("SELECT count(*) FROM pg_constraint WHERE contype = 'f' AND convalidated", "6")
		})
	}
}

func TestLoadCreatesATableNamedLikeAnotherTablesKey(t *testing.T) {
	c := connect(t, "pgx", testdb.Plain)
	src := c.open("CREATE TABLE a_pkey (n int); CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1); INSERT INTO a_pkey VALUES (2)")
	c.open().Load(src.Source()).Same(src)
}

func TestLoadCreatesAColumnOfAnotherTablesType(t *testing.T) {
	c := connect(t, "pgx", testdb.Plain)
	src := c.open(`CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE history (id int REFERENCES a, was a);
		INSERT INTO a SELECT generate_series(1, 20000); INSERT INTO history SELECT id, a FROM a WHERE id = 1`)
	c.open().Load(src.Source()).Want("history", "1,\"(1)\"")
}
