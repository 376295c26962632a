package mysql_test

import (
	"database/sql"
	"fmt"
	"testing"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/internal/fixture"
	"github.com/replicate/replicate/internal/testdb"
)

const couple = `CREATE TABLE x (id int AUTO_INCREMENT PRIMARY KEY, y int NOT NULL); CREATE TABLE y (id int PRIMARY KEY, x int NOT NULL, FOREIGN KEY (x) REFERENCES x (id));
	ALTER TABLE x ADD FOREIGN KEY (y) REFERENCES y (id)`

// pair is rows of couple that can be written only with checks off.
func pair(id int) []replicate.Change {
	return []replicate.Change{insert("x", row{"id": id, "y": id}), insert("y", row{"id": id, "x": id})}
}

func TestAnotherRowsUniqueValue(t *testing.T) {
	t.Parallel()
	const schema = `CREATE TABLE login (id int PRIMARY KEY, handle varchar(9) UNIQUE, note text);
		CREATE TABLE visit (id int PRIMARY KEY, login int, FOREIGN KEY (login) REFERENCES login (id))`
	src, dst := open(t, schema, "INSERT INTO login VALUES (1, 'kit', 'keep')"), open(t, schema, "INSERT INTO login VALUES (1, 'kit', 'keep')")
	conflict(t, dst.Apply(insert("login", row{"id": 2, "handle": "KIT", "note": "new"})), replicate.UniqueViolation, "login")
	src.Exec("DELETE FROM login; INSERT INTO login VALUES (2, 'kit', 'new')")
	conflict(t, dst.Heal(src.Source(), insert("visit", row{"id": 1, "login": 2})), replicate.UniqueViolation, "login")
	dst.Want("login", "1 kit keep")
}

func TestUpdateThatChangesNothing(t *testing.T) {
	t.Parallel()
	for _, dsn := range []string{"clientFoundRows=false", "clientFoundRows=true"} {
		d := open(t, "CREATE TABLE v (id int PRIMARY KEY, a int, b int); INSERT INTO v VALUES (1, 1, 1)").As("root", dsn)
		for range 2 {
			check(t, d.Apply(update("v", nil, row{"id": 1, "a": 2})))
		}
		conflict(t, d.Apply(update("v", nil, row{"id": 1, "a": 2}), update("v", nil, row{"id": 2, "a": 2})), replicate.MissingRow)
		d.Want("v", "1 2 1")
	}
}

func TestAutomaticColumns(t *testing.T) {
	t.Parallel()
	const columns = "id int AUTO_INCREMENT PRIMARY KEY, n int, made timestamp DEFAULT CURRENT_TIMESTAMP, seen datetime(3) DEFAULT NOW(3) ON UPDATE NOW(3), twice int"
	src := open(t, "CREATE TABLE memo ("+columns+" AS (n * 2)); INSERT INTO memo (id, n, made, seen) VALUES (0, 1, '2011-01-01', '2012-01-01')")
	s := src.Captured()
	targets := []*database{open(t).Load(s), open(t, "CREATE TABLE memo ("+columns+")").Load(s)}
	src.Exec("UPDATE memo SET n = 2, seen = seen")
	for _, dst := range targets {
		dst.Sync(s).Want("memo", "0 2 2011-01-01 00:00:00 2012-01-01 00:00:00.000 4")
		check(t, dst.Apply(update("memo", row{"id": 0}, row{"id": 5})))
		dst.Want("memo", "5 2 2011-01-01 00:00:00 2012-01-01 00:00:00.000 4")
	}
}

func TestTablesWithoutTransactions(t *testing.T) {
	t.Parallel()
	d := open(t, "CREATE TABLE old (id int PRIMARY KEY) ENGINE=MyISAM; CREATE TABLE modern (id int PRIMARY KEY); INSERT INTO old VALUES (1)")
	conflict(t, d.Apply(insert("modern", row{"id": 1}), insert("old", row{"id": 2})), replicate.Unsupported, `"old"`, "no transactions")
	d.Want("old", "1")
	d.Want("modern")
	fixture.SQLite(t).Load(d.Source()).Want("old", "1")
	open(t).Load(d.Source()).Want("old", "1")
	fails(t, d.Source().Install(t.Context()), `"old"`, "no transactions")
	d.Captured("modern")
	if testdb.SharedMySQL(t).MariaDB {
		d.Exec("ALTER TABLE old ENGINE=Aria")
		conflict(t, d.Apply(insert("old", row{"id": 2})), replicate.Unsupported, `"old"`, "no transactions")
	}
}

func TestCounters(t *testing.T) {
	t.Parallel()
	src := open(t, `CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (1); CREATE TABLE unused (id bigint unsigned AUTO_INCREMENT PRIMARY KEY) AUTO_INCREMENT = 500;
		CREATE TABLE v (id int AUTO_INCREMENT PRIMARY KEY, p int NOT NULL CHECK (p > 0), FOREIGN KEY (p) REFERENCES p (id))`)
	s := src.Captured()
	dst := open(t).Load(s)
	src.Exec("INSERT INTO v VALUES (6, 1); DELETE FROM v")
	dst.Sync(s).Exec("INSERT INTO v (p) VALUES (1); INSERT INTO unused VALUES ()").Want("SELECT id > 6 FROM v", "1")
	dst.Want("unused", "500")
	src.Exec("INSERT INTO v VALUES (20, 1), (29, 1); DELETE FROM v WHERE id = 29")
	dst.Sync(s).Exec("INSERT INTO v (p) VALUES (1)").Want("SELECT count(*) FROM v WHERE id > 29", "1")
	check(t, dst.Apply(update("v", row{"id": 20}, row{"id": 90})))
	dst.Exec("INSERT INTO v (p) VALUES (1)").Want("SELECT count(*) FROM v WHERE id > 90", "1")
}

func TestSequences(t *testing.T) {
	t.Parallel()
	src := open(t)
	if !testdb.SharedMySQL(t).MariaDB {
		t.Skip("MySQL has no sequences")
	}
	src.Exec(`CREATE SEQUENCE ids; CREATE TABLE a (id int PRIMARY KEY DEFAULT NEXTVAL(ids)); CREATE TABLE b (id int PRIMARY KEY DEFAULT NEXTVAL(ids));
		INSERT INTO a VALUES (), (), ()`)
	s := src.Captured()
	dst := open(t).Load(s)
	src.Exec("INSERT INTO b VALUES (5000)")
	dst.Sync(s).Exec("INSERT INTO a VALUES ()")
	src.Exec("INSERT INTO b VALUES ()")
	dst.Sync(s).Exec("INSERT INTO a VALUES ()").Want("a", "1", "2", "3", "5001", "5002")
	src.Want("b", "4", "5000")
}

func TestApplyTxNeverCommits(t *testing.T) {
	t.Parallel()
	d := open(t, couple, "CREATE TABLE own (id int)")
	a := d.Applier(replicate.ApplierConfig{})
	for _, b := range []replicate.Batch{
		{Changes: pair(1)},
		{Changes: append(pair(1), insert("x", row{"id": 900, "y": 1}), remove("x", row{"id": 900}))},
		{Source: "s", To: 1, Changes: pair(1)},
	} {
		tx := d.Begin(sql.LevelDefault, "INSERT INTO own VALUES (1)")
		_, err := a.ApplyTx(t.Context(), tx, b)
		rows := d.RowsIn(tx, "SELECT * FROM x")
		check(t, tx.Rollback())
		check(t, err)
		fixture.Equal(t, "rows", []string{"1 1"}, rows)
		d.Want("own")
		d.Want("x")
	}
}

func TestApplyTxAfterDeadlock(t *testing.T) {
	d := open(t, "CREATE TABLE v (id int PRIMARY KEY, n int); INSERT INTO v VALUES (1, 0), (2, 0)")
	a := d.Applier(replicate.ApplierConfig{})
	// InnoDB ends the transaction that has written less.
	rival := d.Begin(sql.LevelDefault, "UPDATE v SET n = 1 WHERE id = 2; INSERT INTO v VALUES (3, 0), (4, 0), (5, 0), (6, 0), (7, 0), (8, 0)")
	tx := d.Begin(sql.LevelDefault, "UPDATE v SET n = 2 WHERE id = 1")
	applied := background(d, func() error {
		_, err := a.ApplyTx(t.Context(), tx, replicate.Batch{Changes: []replicate.Change{update("v", nil, row{"id": 2, "n": 2})}})
		return err
	})

	d.ExecIn(rival, "UPDATE v SET n = 1 WHERE id = 1")
	check(t, rival.Commit())
	is(t, <-applied, replicate.ErrTxEnded)
	fixture.Equal(t, "settings", []string{"NULL NO_AUTO_VALUE_ON_ZERO"}, d.RowsIn(tx, "SELECT @replicate_origin, @@sql_mode"))
	check(t, tx.Rollback())
	d.Want("SELECT n FROM v WHERE id < 3", "1", "1")
}

func TestSettingsAreRestored(t *testing.T) {
	t.Parallel()
	for name, dsn := range dsns {
		t.Run(name, func(t *testing.T) {
			d := open(t, couple).As("root", dsn)
			d.Pool.SetMaxOpenConns(1)
			d.ExecIn(d.Pool, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
			settings := func() []string {
				return append(d.RowsIn(d.Pool, "SELECT CONNECTION_ID(), @replicate_origin"), d.RowsIn(d.Pool, "SHOW SESSION VARIABLES WHERE variable_name NOT REGEXP 'timestamp|insert_id|identity|seed|gtid|statement_id'")...)
			}
			before := settings()
			s := d.Captured()
			check(t, d.Apply(pair(1)...))
			conflict(t, d.Apply(pair(2)[0]), replicate.MissingParent)
			fixture.SQLite(t).Load(s).Sync(s)
			fixture.Equal(t, "settings", before, settings())
		})
	}
}

func TestSchemaChangesUnderAnApplier(t *testing.T) {
	t.Parallel()
	d := open(t, couple, "CREATE TABLE v (id int PRIMARY KEY, n decimal(5,2))")
	a := d.Applier(replicate.ApplierConfig{})
	for id := range 4 {
		check(t, d.ApplyBy(a, append(pair(id), insert("v", row{"id": id, "n": "1"}))...))
	}
	d.Exec("ALTER TABLE v MODIFY n decimal(5,1)")
	conflict(t, d.ApplyBy(a, insert("v", row{"id": 9, "n": "1.25"})), replicate.Rejected)
	d.Exec("CREATE TRIGGER late BEFORE INSERT ON v FOR EACH ROW SET NEW.n = 0")
	conflict(t, d.ApplyBy(a, insert("v", row{"id": 9, "n": "1"})), replicate.Unsupported, "late")
	d.Exec("CREATE TABLE z (x int, FOREIGN KEY (x) REFERENCES x (id)); INSERT INTO z VALUES (1)")
	conflict(t, d.ApplyBy(a, remove("x", row{"id": 1}), remove("y", row{"id": 1})), replicate.BlockedByChildren)
}

func TestRowsWithoutAKeyAreDeletedTogether(t *testing.T) {
	t.Parallel()
	const n = 200
	src := open(t, `CREATE TABLE heap (n int, word varchar(9) CHARACTER SET latin1, note text, KEY (word))`,
		fmt.Sprintf("INSERT INTO heap WITH RECURSIVE s (i) AS (SELECT 1 UNION SELECT i + 1 FROM s WHERE i < %d) SELECT i, 'é', 'a' FROM s", n),
		"INSERT INTO heap VALUES (7, 'é', 'a'), (8, 'É', 'a'), (9, 'é', 'a '), (10, 'é', 'a'), (11, 'é', 'a')")
	s := src.Captured()
	dst := open(t).Load(s)
	dst.Pool.SetMaxOpenConns(1)
	src.Exec("DELETE FROM heap WHERE n = 7 LIMIT 1", "DELETE FROM heap WHERE n <> 7 AND HEX(word) = 'E9' AND LENGTH(note) = 1")
	deletes := func() (count int) {
		check(t, dst.Pool.QueryRowContext(t.Context(), "SHOW SESSION STATUS LIKE 'Com_delete'").Scan(new(string), &count))
		return count
	}
	before := deletes()
	dst.Sync(s).Want("heap", "7 é a", "8 É a", "9 é a ")
	if statements := deletes() - before; statements > n/8 {
		t.Errorf("%d statements deleted %d rows", statements, n)
	}
}
