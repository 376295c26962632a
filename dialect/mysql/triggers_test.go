package mysql_test

import (
	"fmt"
	"testing"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/internal/fixture"
)

const guardStart = "IF @replicate_origin IS NULL THEN "

func TestGuard(t *testing.T) {
	t.Parallel()
	const (
		tables = "CREATE TABLE sale (id int PRIMARY KEY); CREATE TABLE tally (id int PRIMARY KEY, n int); INSERT INTO tally VALUES (1, 0)"
		count  = "CREATE TRIGGER counts AFTER INSERT ON sale FOR EACH ROW "
	)
	src := open(t, tables, count+"UPDATE tally SET n = n + 1")
	s := src.Captured()
	dst := open(t, tables, count+"UPDATE tally SET n = n + 1").Load(s)
	src.Exec("INSERT INTO sale VALUES (1)")
	conflict(t, dst.TrySync(s), replicate.Unsupported, "counts", guardStart, "FireTriggers")
	dst.Exec("DROP TRIGGER counts", count+guardStart+"UPDATE tally SET n = n + 1; END IF")
	dst.Pool.SetMaxOpenConns(1)
	dst.Sync(s).Want("tally", "1 1")
	dst.ExecIn(dst.Pool, "INSERT INTO sale VALUES (2)")
	dst.Want("tally", "1 2")
}

// bodies holds triggers' bodies, and whether each is guarded.
var bodies = map[string]bool{
	guardStart + "SET NEW.n = 1; END IF": true,
	"begin\n-- why\ndeclare i int; /* end if */ if (@REPLICATE_ORIGIN is null) then # else\n set NEW.n = 1; end if; end":        true,
	guardStart + "IF (NEW.n > 0) THEN SET NEW.n = IF(1, 2, 3); ELSEIF 1 THEN SET NEW.n = 2; ELSE SET NEW.n = 3; END IF; END IF": true,
	guardStart + "SET NEW.n = CASE WHEN 1 THEN 2 ELSE 3 END; CASE WHEN 1 THEN DO 1; ELSE DO 2; END CASE; END IF":                true,
	guardStart + "BEGIN l: LOOP LEAVE l; END LOOP; WHILE 0 DO DO 1; END WHILE; END; END IF":                                     true,
	guardStart + `SET NEW.n = LENGTH('it''s'); SET NEW.n = LENGTH('else'); END IF`:                                              true,
	guardStart + `SET NEW.n = LENGTH('\\'); SET NEW.n = LENGTH('else \''); END IF`:                                              true,
	guardStart + "SET NEW.begin = 1; END IF":                                                                                    true,

	"SET NEW.n = 1": false,
	"IF @replicate_origin IS NOT NULL THEN SET NEW.n = 1; END IF":                           false,
	"IF @replicate_origin IS NULL OR 1 THEN SET NEW.n = 1; END IF":                          false,
	guardStart + "DO 1; ELSE SET NEW.n = 1; END IF":                                         false,
	guardStart + "DO 1; ELSEIF 1 THEN SET NEW.n = 1; END IF":                                false,
	guardStart + "SET NEW.begin = 1; ELSE SET NEW.end = 1; END IF":                          false,
	guardStart + `DO 'it''s'; ELSE SET NEW.n = LENGTH('it''s'); END IF`:                     false,
	"BEGIN " + guardStart + "DO 1; END IF; IF 1 THEN SET NEW.n = 1; END IF; END":            false,
	"BEGIN SET NEW.n = 1; " + guardStart + "DO 1; END IF; END":                              false,
	"BEGIN " + guardStart + "DO 1; END IF; /*!50000 SET NEW.n = 1; */ END":                  false,
	"BEGIN DECLARE i int DEFAULT (@n := 1); " + guardStart + "DO 1; END IF; SET i = 2; END": false,
}

func TestGuardIsRecognised(t *testing.T) {
	t.Parallel()
	d, guarded := open(t), map[string]string{}
	for body := range bodies {
		table := fmt.Sprint("t", len(guarded))
		guarded[table] = body
		d.Exec("CREATE TABLE "+table+" (n int, begin int, end int)", "CREATE TRIGGER "+table+" BEFORE INSERT ON "+table+" FOR EACH ROW "+body)
	}
	got := map[string]bool{}
	for _, table := range d.Graph().Tables() {
		got[guarded[table.Name]] = len(table.Triggers) == 0
	}
	fixture.Equal(t, "guarded", bodies, got)
}
