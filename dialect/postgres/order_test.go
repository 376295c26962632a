package postgres_test

import (
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/internal/testdb"
)

// meddling has each write run the next statement of a queue, from within a trigger
// or an expression. A statement that breaks a key is dropped.
const meddling = `CREATE SCHEMA app; CREATE TABLE app.queue (place serial, statement text);
	CREATE FUNCTION app.meddle() RETURNS int LANGUAGE plpgsql AS $$ DECLARE s text; BEGIN
		DELETE FROM app.queue WHERE place = (SELECT min(place) FROM app.queue) RETURNING statement INTO s;
		EXECUTE coalesce(s, '');
		RETURN 0;
	EXCEPTION WHEN unique_violation OR triggered_data_change_violation THEN RETURN 0;
	END $$;
	CREATE FUNCTION app.fire() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM app.meddle(); RETURN NULL; END $$;`

func randomWrite(r *rand.Rand) string {
	id, other, n := r.IntN(6), r.IntN(6), r.IntN(1000)
	return []string{
		fmt.Sprintf("INSERT INTO t (id, n) VALUES (%d, %d)", id, n),
		fmt.Sprintf("INSERT INTO t (id, n) VALUES (%d, %d), (%d, %[2]d)", id, n, other),
		fmt.Sprintf("UPDATE t SET n = %d WHERE id = %d", n, id),
		fmt.Sprintf("UPDATE t SET n = n + 1 WHERE id >= %d", id),
		fmt.Sprintf("UPDATE t SET id = %d WHERE id = %d", other, id),
		fmt.Sprintf("UPDATE t SET id = 5 - id WHERE id IN (%d, %d)", id, other),
		fmt.Sprintf("UPDATE t SET id = (id + %d) %% 6 WHERE id IN (%d, %d)", n, id, other),
		fmt.Sprintf("DELETE FROM t WHERE id = %d", id),
		fmt.Sprintf("DELETE FROM t WHERE id IN (%d, %d) AND n %% 2 = 0", id, other),
	}[r.IntN(9)] + []string{"", "", " RETURNING app.meddle()"}[r.IntN(3)]
}

func TestNestedWritesKeepTheirOrder(t *testing.T) {
	tables := map[string]string{
		"a key":            "(id int PRIMARY KEY, n int)",
		"a deferrable key": "(id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, n int)",
		"a late key":       "(a text DEFAULT 'x,y', id int PRIMARY KEY, n int)",
		"no key":           "(id int, n int)",
		"fixed settings":   "(id int PRIMARY KEY, n int, tags text[])",
		"partitions":       "(id int PRIMARY KEY, n int) PARTITION BY LIST (id); CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0, 1); CREATE TABLE t1 PARTITION OF t DEFAULT",
	}
	triggers := map[string]string{
		"no trigger":     "",
		"after capture":  "CREATE TRIGGER own AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION app.fire()",
		"before capture": `CREATE TRIGGER " own" AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION app.fire()`,
	}
	for name, table := range tables {
		for when, trigger := range triggers {
			t.Run(name+"/"+when, func(t *testing.T) {
				c := connect(t, "pgx", testdb.Plain)
				src, dst := c.open("CREATE TABLE t "+table), c.open("CREATE TABLE t "+table)
				s, a := src.Source("t"), dst.Applier(replicate.ApplierConfig{})
				check(c, s.Install(c.Context()))
				dst.Load(s)
				src.Exec(meddling + trigger)
				r := rand.New(rand.NewPCG(uint64(len(name)), uint64(len(when))))
				for range 120 {
					var script []string
					tx, err := src.Pool.BeginTx(c.Context(), nil)
					check(c, err)
					// Each is a statement of its own to the server, unlike those of a script.
					for i := 1 + r.IntN(3); i > 0 && err == nil; i-- {
						queue := fmt.Sprintf("INSERT INTO app.queue (statement) VALUES ('%s'), ('%s');", randomWrite(r), randomWrite(r))
						script = append(script, "DELETE FROM app.queue;"+queue+randomWrite(r))
						_, err = tx.ExecContext(c.Context(), script[len(script)-1])
					}
					if committed := tx.Commit(); err != nil || committed != nil {
						continue // it broke a key
					}
					if diff := cmp.Diff(src.Rows("t"), dst.SyncBy(a, s).Rows("t")); diff != "" {
						t.Fatalf("after\n%s\nthe target differs:\n%s", strings.Join(script, "\n"), diff)
					}
				}
				if len(src.Rows("SELECT 1 FROM replicate_log_id WHERE last_value > 30")) == 0 {
					t.Error("hardly anything was written")
				}
			})
		}
	}
}

func TestAKeyThatBecomesDeferrableLosesNoRow(t *testing.T) {
	const migration = "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE INITIALLY DEFERRED"
	c := connect(t, "pgx", testdb.Plain)
	src := c.open("CREATE TABLE t (id int PRIMARY KEY, n text); INSERT INTO t VALUES (1, 'a')")
	s := src.Captured()
	dst := c.open().Load(s)
	check(c, s.Migrate(c.Context(), migration))
	tx := src.Begin(sql.LevelDefault, "INSERT INTO t VALUES (1, 'b')")
	_, err := tx.ExecContext(c.Context(), "DELETE FROM t WHERE n = 'b'")
	check(c, errors.Join(err, tx.Commit()))
	dst.Sync(s).Want("t", "1,a")
}

func TestTheTargetsOwnColumnsOutlastChangesOfKey(t *testing.T) {
	c := connect(t, "pgx", testdb.Plain)
	src := c.open("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, n text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
	s := src.Captured()
	dst := c.open().Load(s).Exec("ALTER TABLE t ADD note text; UPDATE t SET note = 'of ' || id; ALTER TABLE t ALTER note SET NOT NULL")
	src.Exec("UPDATE t SET id = 3 - id")
	dst.Sync(s).Want("t", `1,b,"of 1"`, `2,a,"of 2"`)
	src.Exec("UPDATE t SET id = id + 10")
	dst.Sync(s).Want("t", `11,b,"of 1"`, `12,a,"of 2"`)
}
