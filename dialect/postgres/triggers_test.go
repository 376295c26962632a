package postgres_test

import (
	"fmt"
	"testing"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/internal/testdb"
)

const (
	stampFunction = `CREATE TABLE fired (what text); CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS
		$$ BEGIN INSERT INTO fired VALUES (TG_OP); RETURN NEW; END $$;`
	sales = `CREATE TABLE sale (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE sale1 PARTITION OF sale DEFAULT;` + stampFunction
	guard = "coalesce(current_setting('replicate.origin', true), '') = ''"
)

func sale(id int) row { return row{"id": id} }

func TestTriggersAndRulesDoNotRun(t *testing.T) {
	const (
		trigger = "CREATE TRIGGER noisy AFTER INSERT ON sale FOR EACH ROW EXECUTE FUNCTION stamp();"
		rule    = "CREATE RULE noisy AS ON INSERT TO sale DO ALSO INSERT INTO fired VALUES ('rule');"
	)
	for _, tc := range []struct {
		name, definition string
		// needsPrivilege and always say for which roles a write is refused.
		needsPrivilege, always bool
	}{
		{name: "a statement trigger", definition: "CREATE TRIGGER noisy AFTER INSERT ON sale EXECUTE FUNCTION stamp()", needsPrivilege: true},
		{name: "a partition's trigger", definition: "CREATE TRIGGER noisy AFTER INSERT ON sale1 FOR EACH ROW EXECUTE FUNCTION stamp()", needsPrivilege: true},
		{name: "a rule", definition: rule, needsPrivilege: true},
		{name: "a trigger enabled always", definition: trigger + "ALTER TABLE sale ENABLE ALWAYS TRIGGER noisy", always: true},
		{name: "a rule enabled always", definition: rule + "ALTER TABLE sale ENABLE ALWAYS RULE noisy", always: true},
		{name: "a trigger for other writes", definition: "CREATE TRIGGER noisy AFTER DELETE ON sale FOR EACH ROW EXECUTE FUNCTION stamp();" +
			"CREATE TRIGGER own AFTER INSERT ON sale FOR EACH ROW WHEN (" + guard + ") EXECUTE FUNCTION stamp()"},
		{name: "a guarded trigger enabled always", definition: "CREATE TRIGGER noisy AFTER INSERT ON sale FOR EACH ROW WHEN (" + guard + ") EXECUTE FUNCTION stamp();" +
			"ALTER TABLE sale ENABLE ALWAYS TRIGGER noisy"},
		{name: "a guarded function", definition: `CREATE OR REPLACE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS
			$$ BEGIN IF ` + guard + ` THEN INSERT INTO fired VALUES (TG_OP); END IF; RETURN NEW; END $$;` + trigger},
		{name: "a guarded rule", definition: "CREATE RULE noisy AS ON INSERT TO sale WHERE " + guard + " DO ALSO INSERT INTO fired VALUES ('rule')"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			eachClient(t, func(c client) {
				d := c.open(sales, tc.definition)
				d.Pool.SetMaxOpenConns(1)
				for _, n := range []int{1, bulk} {
					err := d.Apply(inserts("sale", n, sale)...)
					if tc.always || tc.needsPrivilege && c.role == testdb.Plain {
						conflict(c, err, replicate.Unsupported, "noisy", "session_replication_role", guard, "FireTriggers")
						n = 0
					} else {
						check(c, err)
					}
					d.Want("SELECT count(*) FROM sale", fmt.Sprint(n))
					d.Want("fired")
				}
				// They still run for the application, on the same connection.
				d.Exec("INSERT INTO sale VALUES (0)").Want("SELECT count(*) FROM fired", "1")
			})
		})
	}
}

func TestFireTriggersRunsRulesAtAnySize(t *testing.T) {
	eachClient(t, func(c client) {
		d := c.open(sales, "CREATE RULE noisy AS ON INSERT TO sale DO ALSO INSERT INTO fired VALUES (NEW.id)")
		check(c, d.ApplyWith(replicate.ApplierConfig{FireTriggers: true}, inserts("sale", bulk, sale)...))
		d.Want("fired", d.Rows("sale")...)
		d.Want("SELECT count(*) FROM sale", fmt.Sprint(bulk))
	})
}

func TestTriggerMayAskToRunForReplicatedWrites(t *testing.T) {
	eachClient(t, func(c client) {
		d := c.open(sales, `CREATE FUNCTION wanted() RETURNS trigger LANGUAGE plpgsql AS
			$$ BEGIN /* whatever replicate.origin is */ INSERT INTO fired VALUES (NEW.id); RETURN NULL; END $$;
			CREATE TRIGGER wanted AFTER INSERT ON sale FOR EACH ROW EXECUTE FUNCTION wanted(); ALTER TABLE sale ENABLE ALWAYS TRIGGER wanted`)
		check(c, d.Apply(inserts("sale", bulk, sale)...))
		d.Want("SELECT count(*) FROM fired", fmt.Sprint(bulk))
	})
}

func TestTriggerMadeLaterIsNoticed(t *testing.T) {
	c := connect(t, "pgx", testdb.Plain)
	d := c.open(sales)
	a := d.Applier(replicate.ApplierConfig{})
	d.Exec("CREATE TRIGGER own AFTER INSERT ON sale1 FOR EACH ROW WHEN (" + guard + ") EXECUTE FUNCTION stamp()")
	_, err := a.Apply(c.Context(), replicate.Batch{Changes: inserts("sale", 1, sale)})
	check(c, err)
	d.Want("sale", "1")
	d.Want("fired")
}

func TestGuardedTriggersLetALoadThrough(t *testing.T) {
	eachClient(t, func(c client) {
		const schema = sales + "CREATE TRIGGER own BEFORE INSERT ON sale FOR EACH ROW WHEN (" + guard + ") EXECUTE FUNCTION stamp()"
		src, dst := c.open(schema, "INSERT INTO sale SELECT generate_series(1, 300)"), c.open(schema)
		dst.Load(src.Source())
		dst.Same(src)
	})
}

func TestTriggersAndRulesThatRunDoSoAlikeInALargeBatch(t *testing.T) {
	const counts = `CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN /* replicate.origin */ UPDATE b SET n = n + 1; RETURN OLD; END $$;`
	for _, tc := range []struct{ name, definition, want string }{
		{"a rule", "CREATE RULE x AS ON UPDATE TO b WHERE " + guard + " DO ALSO INSERT INTO c VALUES (9); ALTER TABLE b ENABLE ALWAYS RULE x", "10"},
		{"before a delete", counts + "CREATE TRIGGER x BEFORE DELETE ON a FOR EACH ROW EXECUTE FUNCTION f(); ALTER TABLE a ENABLE ALWAYS TRIGGER x", "10"},
		{"after an insert", counts + "CREATE TRIGGER x AFTER INSERT ON c FOR EACH ROW EXECUTE FUNCTION f(); ALTER TABLE c ENABLE ALWAYS TRIGGER x", "11"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := connect(t, "pgx", testdb.Superuser)
			d := c.open(`CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY, n int); CREATE TABLE c (id int PRIMARY KEY);
				CREATE TABLE pad (id int PRIMARY KEY); INSERT INTO a VALUES (1); INSERT INTO b VALUES (1, 0)`, tc.definition)
			one := row{"id": 1}
			check(c, d.Apply(append(inserts("pad", bulk, sale), remove("a", one), update("b", one, row{"n": 10}), insert("c", one))...))
			d.Want("SELECT n FROM b", tc.want)
		})
	}
}
