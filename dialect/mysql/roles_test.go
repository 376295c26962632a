package mysql_test

import (
	"testing"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/internal/fixture"
	"github.com/replicate/replicate/internal/testdb"
)

const writes = "SELECT, INSERT, UPDATE, DELETE"

func TestReadOnlyRole(t *testing.T) {
	t.Parallel()
	src := open(t, family, familyRows, "CREATE TABLE doc (id int AUTO_INCREMENT PRIMARY KEY, body json, n int CHECK (n > 0))")
	reader := granted(src, "reader", "SELECT ON *")
	want, got := src.Graph().Tables(), reader.Graph().Tables()
	for i := range got {
		got[i].Triggers = nil
	}
	fixture.Equal(t, "tables", want, got)
	open(t).Load(reader.Source()).Same(src)
	dst := open(t, family)
	check(t, dst.Heal(reader.Source(), insert("pin", row{"id": 1, "c": 4})))
	dst.Want("a", "3 3")
}

func TestWriterWithoutRightsToTheLog(t *testing.T) {
	t.Parallel()
	src := open(t, family, familyRows, "CREATE TABLE v (id int AUTO_INCREMENT PRIMARY KEY) AUTO_INCREMENT = 700")
	s := granted(src, "owner", writes+", CREATE, DROP, TRIGGER, LOCK TABLES ON *").Captured()
	dst := withoutKeys(open(t).Load(s))
	writer := granted(src, "writer", "SELECT, DELETE ON a", "INSERT ON v").Pool
	src.ExecIn(writer, "DELETE FROM a WHERE id = 1")
	result, err := writer.ExecContext(t.Context(), "INSERT INTO v VALUES (), ()")
	check(t, err)
	id, _ := result.LastInsertId()
	n, _ := result.RowsAffected()
	fixture.Equal(t, "id and rows", []int64{700, 2}, []int64{id, n})
	dst.Sync(s).Same(src)
}

func TestTriggersThatTheRoleCannotSee(t *testing.T) {
	t.Parallel()
	d := open(t, "CREATE TABLE v (id int PRIMARY KEY, n int); CREATE TABLE w (id int PRIMARY KEY); CREATE TRIGGER zero BEFORE INSERT ON v FOR EACH ROW SET NEW.n = 0")
	blind := granted(d, "blind", writes+" ON *", "TRIGGER ON w")
	conflict(t, blind.Apply(insert("v", row{"id": 1, "n": 1})), replicate.Unsupported, "TRIGGER")
	check(t, blind.Apply(insert("w", row{"id": 1})))
	check(t, blind.ApplyWith(replicate.ApplierConfig{FireTriggers: true}, insert("v", row{"id": 1, "n": 1})))
	d.Want("v", "1 0")

	role := "role" + d.Database
	d.Exec("CREATE ROLE IF NOT EXISTS " + role + "; GRANT " + writes + ", TRIGGER ON `" + d.Database[:1] + "_" + d.Database[2:] + "`.* TO " + role)
	member := granted(d, "member", role, "SELECT ON w")
	member.Pool.SetMaxOpenConns(1)
	d.ExecIn(member.Pool, "SET ROLE "+role)
	check(t, member.Apply(insert("w", row{"id": 2})))
}

// Taking hidden triggers for lost ones would send every target back to Load.
func TestInstallByARoleThatCannotSeeTriggers(t *testing.T) {
	t.Parallel()
	src := open(t, "CREATE TABLE v (id int PRIMARY KEY)")
	s := src.Captured()
	dst := open(t).Load(s)
	src.Exec("INSERT INTO v VALUES (1)")
	if err := granted(src, "blind", writes+", CREATE, LOCK TABLES ON *").Source().Install(t.Context()); !testdb.SharedMySQL(t).MariaDB {
		fails(t, err, "TRIGGER")
	}
	dst.Sync(s).Same(src)
}

func TestChildrenThatTheRoleCannotSee(t *testing.T) {
	t.Parallel()
	d := open(t, `CREATE TABLE p (id int PRIMARY KEY, n int); CREATE TABLE hidden (p int, FOREIGN KEY (p) REFERENCES p (id));
		INSERT INTO p VALUES (1, 1), (2, 2); INSERT INTO hidden VALUES (1)`)
	// The insert of a key that is present takes the path on which checks go off.
	err := granted(d, "narrow", writes+", TRIGGER ON p").Apply(insert("p", row{"id": 2, "n": 3}), remove("p", row{"id": 1}))
	conflict(t, err, replicate.BlockedByChildren)

	far := open(t, "CREATE TABLE hidden (p int, FOREIGN KEY (p) REFERENCES "+d.Database+".p (id)); INSERT INTO hidden VALUES (2)")
	conflict(t, d.Apply(insert("p", row{"id": 1, "n": 3}), remove("p", row{"id": 2})), replicate.BlockedByChildren)
	far.Want("hidden", "2")
	d.Want("p", "1 1", "2 2")
}

func TestBinaryLog(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts a server")
	}
	t.Parallel()
	server := testdb.NewMySQL(t, "--log-bin=binlog", "--transaction-isolation=READ-COMMITTED", "--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0")
	src := openOn(t, server).Exec(family, familyRows)
	owner := granted(src, "owner", "ALL ON *").Source()
	fails(t, owner.Install(t.Context()), "log_bin_trust_function_creators")
	src.Exec("SET GLOBAL log_bin_trust_function_creators = 1")
	check(t, owner.Install(t.Context()))
	dst := openOn(t, server).Load(owner)
	src.Exec("DELETE FROM a WHERE id = 1; UPDATE a SET id = 20 WHERE id = 2")
	dst.Sync(owner).Same(src)
}
