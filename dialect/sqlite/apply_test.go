package sqlite_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"

	driver "modernc.org/sqlite"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/dialect/sqlite"
	"github.com/replicate/replicate/internal/fixture"
	"github.com/replicate/replicate/internal/testdb"
)

func family(clause string) string {
	return "CREATE TABLE p (id INTEGER PRIMARY KEY); CREATE TABLE c (id INTEGER PRIMARY KEY, p INTEGER REFERENCES p " + clause + ");"
}

func code(err error) int {
	if e, ok := errors.AsType[*driver.Error](err); ok {
		return e.Code()
	}
	return 0
}

func TestRestrictIsToldFromATriggersRaise(t *testing.T) {
	d := open(t, family("ON DELETE RESTRICT"), `INSERT INTO p VALUES (1); INSERT INTO c VALUES (1, 1);
		CREATE TRIGGER veto BEFORE UPDATE ON c BEGIN SELECT RAISE(ABORT, 'no'); END`)
	for statement, want := range map[string]dialect.ErrorKind{"DELETE FROM p": dialect.ForeignKeyViolation, "UPDATE c SET id = 2": dialect.Rejected} {
		_, err := d.Exec(statement)
		equal(t, "code", 1811, code(err))
		equal(t, statement, want, sqlite.Dialect{}.Classify(err))
	}
	conflict(t, d.apply(remove("p", row{"id": 1})), replicate.BlockedByChildren, "p(id=1)")
	check(t, d.apply(remove("p", row{"id": 1}), insert("p", row{"id": 2}), update("c", row{"id": 1, "p": 2})))
	d.want("c", "1 2")
}

func TestAFailedCommitLeavesNoTransactionOpen(t *testing.T) {
	tables := family("DEFERRABLE INITIALLY DEFERRED")
	d, orphan := open(t, tables), insert("c", row{"id": 1, "p": 7})
	conflict(t, d.apply(orphan), replicate.MissingParent, "c(id=1)")
	d.exec("BEGIN; ROLLBACK").want("c")

	healer := d.applier(open(t, tables, "INSERT INTO p VALUES (7), (8)"))
	_, err := healer.Apply(t.Context(), batch(orphan))
	check(t, err)

	tx, err := d.Begin()
	check(t, err)
	_, err = tx.Exec("INSERT INTO c VALUES (2, 8)")
	check(t, err)
	cause := tx.Commit()
	equal(t, "the error of COMMIT", dialect.ForeignKeyViolation, sqlite.Dialect{}.Classify(cause))
	_, err = healer.Heal(t.Context(), insert("c", row{"id": 2, "p": 8}), cause)
	check(t, err)

	reopened := &database{DB: testdb.Open(t, "sqlite", d.path()), t: t}
	reopened.want("p", "7", "8")
	reopened.want("c", "1 7")
}

func TestHealingFollowsCollations(t *testing.T) {
	tables := func(collation string) string {
		return "CREATE TABLE p (k TEXT COLLATE " + collation + " PRIMARY KEY); CREATE TABLE c (id INTEGER PRIMARY KEY, k TEXT REFERENCES p);"
	}
	for collation, spelling := range map[string]string{"NOCASE": "ABC", "RTRIM": "abc  "} {
		t.Run(collation, func(t *testing.T) {
			from := open(t, tables(collation), "INSERT INTO p VALUES ('abc'); INSERT INTO c VALUES (1, '"+spelling+"')")
			child := batch(insert("c", row{"id": 1, "k": spelling}))

			same := open(t, tables(collation))
			result, err := same.applier(from).Apply(t.Context(), child)
			check(t, err)
			equal(t, "result", replicate.Result{Applied: 1, Healed: 1, Requests: 1}, result)
			conflict(t, same.apply(insert("p", row{"k": spelling})), replicate.UniqueViolation)
			same.want("p", "'abc'")

			exact := open(t, tables("BINARY"))
			result, err = exact.applier(from).Apply(t.Context(), child)
			conflict(t, err, replicate.MissingParent, spelling)
			equal(t, "few requests", true, result.Requests <= 3)
			exact.want("p")
		})
	}
}

func TestACascadeDeeperThanSQLiteNests(t *testing.T) {
	d := open(t, `CREATE TABLE node (id INTEGER PRIMARY KEY, up INTEGER REFERENCES node ON DELETE CASCADE); CREATE INDEX node_up ON node (up);
		WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1500) INSERT INTO node SELECT i, nullif(i - 1, 0) FROM n`)
	check(t, d.apply(remove("node", row{"id": 2})))
	d.want("node", "1 NULL")
}

func TestATablesConflictClauseLosesNoRow(t *testing.T) {
	for _, clause := range []string{"REPLACE", "IGNORE", "ROLLBACK"} {
		t.Run(clause, func(t *testing.T) {
			d := open(t, "CREATE TABLE t (id INTEGER PRIMARY KEY, u UNIQUE ON CONFLICT "+clause+", n NOT NULL ON CONFLICT "+clause+" DEFAULT 0)",
				"INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2)")
			conflict(t, d.apply(insert("t", row{"id": 3, "u": "a", "n": 3})), replicate.UniqueViolation)
			conflict(t, d.apply(update("t", row{"id": 2, "u": "a"})), replicate.UniqueViolation)
			conflict(t, d.apply(update("t", row{"id": 2, "n": nil})), replicate.Rejected)
			d.want("t", "1 'a' 1", "2 'b' 2")
		})
	}
}

func TestOnlyTriggersOfVirtualTablesRun(t *testing.T) {
	d := open(t, `CREATE TABLE doc (id INTEGER PRIMARY KEY, body TEXT); CREATE TABLE audit (what TEXT);
		create virtual table "doc index" using fts5(body, content = doc, content_rowid = id);
		CREATE TRIGGER audit_a AFTER INSERT ON doc BEGIN INSERT INTO audit VALUES ('a'); END;
		CREATE TRIGGER doc_in AFTER INSERT ON doc BEGIN INSERT INTO "doc index" (rowid, body) VALUES (new.id, new.body); END;
		CREATE TRIGGER audit_b AFTER INSERT ON doc BEGIN INSERT INTO audit VALUES ('b'); END;
		CREATE TRIGGER doc_out AFTER DELETE ON doc BEGIN INSERT INTO [doc index] ([doc index], rowid, body) VALUES ('delete', old.id, old.body); END;
		CREATE TRIGGER doc_edit AFTER UPDATE ON doc BEGIN
			INSERT INTO "doc index" ("doc index", rowid, body) VALUES ('delete', old.id, old.body);
			INSERT OR REPLACE INTO "doc index" (rowid, body) VALUES (new.id, new.body);
		END`)
	before := d.schema()
	check(t, d.apply(insert("doc", row{"id": 1, "body": "red fox"}), insert("doc", row{"id": 2, "body": "red hen"}), insert("doc", row{"id": 3, "body": "owl"})))
	check(t, d.apply(remove("doc", row{"id": 1}), update("doc", row{"id": 3, "body": "red owl"})))
	equal(t, "matches", []string{"2", "3"}, d.lines(`SELECT rowid FROM "doc index"('red')`))
	d.exec(`INSERT INTO "doc index" ("doc index", rank) VALUES ('integrity-check', 1)`).want("audit")

	equal(t, "schema", before, d.schema())
	d.exec("INSERT INTO doc VALUES (4, 'x')")
	equal(t, "order of firing", []string{"b,a"}, d.lines("SELECT group_concat(what) FROM audit"))
}

// A second database, such as one that holds an archive, may use the same names.
func TestTemporaryAndAttachedTablesAreLeftAlone(t *testing.T) {
	d := open(t, family(""), `CREATE TABLE audit (n); CREATE TRIGGER note AFTER INSERT ON p BEGIN INSERT INTO audit VALUES (1); END;
		ATTACH ':memory:' AS other; CREATE TABLE other.p (id); CREATE TABLE other.more (id); CREATE TEMP TABLE p (id)`)
	before := d.schema()
	check(t, d.apply(insert("p", row{"id": 1}), insert("c", row{"id": 1, "p": 1})))
	equal(t, "rows", []string{"main"}, d.lines("SELECT 'main' FROM main.p UNION ALL SELECT 'temp' FROM temp.p UNION ALL SELECT 'other' FROM other.p"))
	equal(t, "schema", before, d.schema())
	fails(t, d.apply(insert("more", row{"id": 1})), `unknown table "more"`)
}

// unlocking releases a lock when the library first meets it.
type unlocking struct {
	sqlite.Dialect
	holder *sql.Tx
	met    bool
}

func (u *unlocking) Classify(err error) dialect.ErrorKind {
	if code(err) == 5 && !u.met {
		u.met = u.holder.Rollback() == nil
	}
	return u.Dialect.Classify(err)
}

func TestABusyDatabaseIsRetried(t *testing.T) {
	// A reader's lock makes the COMMIT fail, and a writer's the first write.
	for _, statement := range []string{"SELECT count(*) FROM p", "INSERT INTO p VALUES (9)"} {
		t.Run(statement, func(t *testing.T) {
			d := open(t, family(""))
			holder, err := testdb.Open(t, "sqlite", d.path()).Begin()
			check(t, err)
			u := &unlocking{holder: holder}
			d.dialect = u
			a := d.applier(nil)
			_, err = holder.Exec(statement)
			check(t, err)
			_, err = a.Apply(t.Context(), batch(insert("p", row{"id": 1})))
			check(t, err)
			equal(t, "the lock was met", true, u.met)
			d.want("p", "1")
		})
	}
}

const manyRows = `CREATE TABLE p (id INTEGER PRIMARY KEY); INSERT INTO p VALUES (1);
	CREATE TABLE c (id INTEGER PRIMARY KEY, p INTEGER REFERENCES p, body BLOB);`

const fillRows = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100) INSERT INTO c SELECT i, 1, randomblob(4000) FROM n"

const full, roomy = "PRAGMA max_page_count = 40", "PRAGMA max_page_count = 100000"

func TestAFullDiskIsMendedByARerun(t *testing.T) {
	t.Run("Load", func(t *testing.T) {
		from, to := open(t, manyRows, fillRows), open(t, full)
		fails(t, to.load(from), "disk is full")
		check(t, to.exec(roomy).load(from))
		to.want("c", from.rows("c")...)
		equal(t, "schema", from.schema(), to.schema())
	})
	t.Run("Sync", func(t *testing.T) {
		l := follow(open(t, manyRows))
		l.from.exec(fillRows)
		l.to.exec(full, "CREATE TRIGGER kept AFTER INSERT ON c BEGIN DELETE FROM c; END")
		before := l.to.schema()
		skipper, err := replicate.NewApplier(t.Context(), l.to.DB, sqlite.Dialect{}, replicate.ApplierConfig{Conflicts: replicate.ConflictHandler{
			Resolve: func(context.Context, *replicate.Conflict) replicate.Resolution { return replicate.Skip },
		}})
		check(t, err)
		_, err = replicate.Sync(t.Context(), l.src, skipper)
		fails(t, err, "disk is full")
		equal(t, "schema", before, l.to.schema())
		l.to.exec(roomy).want("c")
		l.sync("c")
		l.to.want("pragma_foreign_keys", "1")
	})
	t.Run("ApplyTx", func(t *testing.T) {
		d := open(t, manyRows, full)
		a := d.applier(nil)
		tx, err := d.Begin()
		check(t, err)
		_, err = tx.Exec("INSERT INTO p VALUES (2)")
		check(t, err)
		_, err = a.ApplyTx(t.Context(), tx, batch(insert("c", row{"id": 1, "body": strings.Repeat("x", 1<<20)})))
		fails(t, err, "disk is full")
		var kept bool
		check(t, tx.QueryRow("SELECT count(*) = 2 FROM p").Scan(&kept))
		equal(t, "ErrTxEnded", !kept, errors.Is(err, replicate.ErrTxEnded))
		_ = tx.Rollback() // the engine may have done so
	})
}

func TestAutoincrementNeverReusesAKey(t *testing.T) {
	from := open(t, "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT); INSERT INTO t VALUES (1), (6); DELETE FROM t WHERE id = 6")
	l := follow(from)
	l.to.want("sqlite_sequence", "'t' 6")
	from.exec("INSERT INTO t VALUES (7), (8), (9); DELETE FROM t WHERE id > 7")
	l.sync("t", "sqlite_sequence")
	check(t, l.to.apply(insert("t", row{"id": 2})))
	equal(t, "next key", []string{"10"}, l.to.lines("INSERT INTO t DEFAULT VALUES RETURNING id"))
}

func TestAChildThatSpellsItsParentAsTextIsNotOrphaned(t *testing.T) {
	changes := []replicate.Change{fixture.Delete("p", replicate.Row{"id": 1}), fixture.Delete("c", replicate.Row{"id": 9})}
	for id := range 100 {
		changes = append(changes, fixture.Insert("p", replicate.Row{"id": 10 + id}))
	}
	for declared, value := range map[string]string{"TEXT": "'01'", "": "'1'"} {
		for _, action := range []string{"CASCADE", "NO ACTION"} {
			d := &fixture.DB{T: t, Dialect: sqlite.Dialect{}, Pool: testdb.Open(t, "sqlite", "file:"+t.TempDir()+"/db?_pragma=foreign_keys(1)")}
			d.Exec("CREATE TABLE p (id INTEGER PRIMARY KEY); CREATE TABLE c (id INTEGER PRIMARY KEY, p "+declared+" REFERENCES p ON DELETE "+action+")",
				"INSERT INTO p VALUES (1); INSERT INTO c VALUES (1, "+value+")")
			if err := d.Apply(changes...); (err == nil) != (action == "CASCADE") {
				t.Errorf("%q, %s: got %v", declared, action, err)
			}
			d.Want("SELECT * FROM pragma_foreign_key_check")
		}
	}
}
