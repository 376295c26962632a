package dialecttest

import (
	"regexp"
	"slices"
	"strings"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/dialect"
)

// odd ends names and values. It holds what SQL, a driver or fmt might take for
// syntax, and is in mixed case, which no engine folds.
const odd = portable + `\`

// portable lacks the backslash, with which a default is not carried across engines.
const portable = "'\"`?$1--.%sŽž:x$$;/*"

var oddToken = regexp.MustCompile(`[#@]\w+`)

// spell turns #x into the identifier, and @x into the literal, of x followed by odd.
func (d *database) spell(text string) string {
	return oddToken.ReplaceAllStringFunc(text, func(token string) string {
		s := token[1:] + odd
		if token[0] == '#' {
			return d.Dialect.Quote(s)
		}
		if d.Backslashes {
			s = strings.ReplaceAll(s, `\`, `\\`)
		}
		return dialect.QuoteText(s)
	})
}

func (d *database) execOdd(statements ...string) *database {
	d.Helper()
	for _, statement := range statements {
		d.exec(d.spell(statement))
	}
	return d
}

// openOdd returns a hierarchy P, its numbered child C, and N, which has no key.
func (t *test) openOdd() *database {
	t.Helper()
	return t.enforcing().execOdd(
		"CREATE TABLE #P (#K varchar(40) NOT NULL PRIMARY KEY, #U varchar(40), #V varchar(40) DEFAULT "+dialect.QuoteText(portable)+", "+
			"CONSTRAINT #F FOREIGN KEY (#U) REFERENCES #P (#K))",
		"CREATE TABLE #C (#K "+t.Types["serial"]+", #R varchar(40), #V varchar(40), CONSTRAINT #Q UNIQUE (#V), "+
			"CONSTRAINT #G FOREIGN KEY (#R) REFERENCES #P (#K) ON DELETE CASCADE ON UPDATE CASCADE)",
		"CREATE TABLE #N (#R varchar(40), #V varchar(40) DEFAULT @d, #X integer, CONSTRAINT #E CHECK (#X > 0), "+
			"CONSTRAINT #H FOREIGN KEY (#R) REFERENCES #P (#K) ON DELETE SET NULL)",
		"CREATE INDEX #I ON #C (#R, #K)")
}

func (d *database) sameOdd(other *database, tables ...string) {
	d.Helper()
	for _, table := range tables {
		d.want(d.spell("SELECT * FROM "+table), other.query(other.spell("SELECT * FROM "+table))...)
	}
}

var oddNamesCase = testCase{"odd names and values work on every path", func(t *test) {
	all := []string{"#P", "#C", "#N"}
	src := t.from().openOdd().execOdd(
		"INSERT INTO #P VALUES (@a, NULL, @v)", "INSERT INTO #P VALUES (@b, @a, @v)", "INSERT INTO #P VALUES (@c, NULL, @v)", "INSERT INTO #P VALUES (@e, NULL, @v)",
		"INSERT INTO #C (#R, #V) VALUES (@b, @v)", "INSERT INTO #C (#R, #V) VALUES (@c, @w)", "INSERT INTO #C (#R, #V) VALUES (@e, @x)",
		"INSERT INTO #N VALUES (@c, @v, 1)", "INSERT INTO #N VALUES (@c, @v, 1)")

	made := t.enforcing().load(src)
	made.sameOdd(src, all...)
	made.execOdd("INSERT INTO #P (#K) VALUES (@n)", "INSERT INTO #C (#R) VALUES (@n)").want(made.spell("SELECT #V FROM #P WHERE #K = @n"), portable)
	_, err := made.db.Exec(made.spell("UPDATE #N SET #X = 0"))
	t.fails(err)
	diagram := made.graph().Mermaid()
	equal(t, "quotes and arrows", []int{12, 3}, []int{strings.Count(diagram, `"`), strings.Count(diagram, "--")})

	l := t.link(src, t.openOdd())
	d := l.dst
	d.sameOdd(src, all...)
	src.execOdd("UPDATE #P SET #K = @f WHERE #K = @e", "DELETE FROM #P WHERE #K = @c", "UPDATE #C SET #V = @w WHERE #K = 1")
	t.sync(&distant{Source: l.s, t: t}, l.a)
	d.sameOdd(src, all...)

	d.execOdd("DELETE FROM #P WHERE #K = @b", "DELETE FROM #P WHERE #K = @a")
	src.execOdd("INSERT INTO #N VALUES (@b, @w, 1)")
	equal(t, "healed", 2, t.sync(l.s, l.a).Healed)
	d.execOdd("UPDATE #P SET #V = @w WHERE #K = @a", "INSERT INTO #P VALUES (@z, @a, @v)", "INSERT INTO #N VALUES (@z, @v, 1)")
	equal(t, "findings", 4, len(t.findings(l.s, l.a, true)))
	d.sameOdd(src, all...)
	t.requireEqual(l.s, l.a)

	orphan := ins("N"+odd, row{"R" + odd: "q" + odd, "V" + odd: odd})
	t.conflict(d.try(orphan), replicate.MissingParent, "N"+odd)
	t.run(d.healer(nil, replicate.Skip), batch(orphan))
	t.run(d.healer(nil, replicate.Evict), batch(del("P"+odd, row{"K" + odd: "a" + odd})))
	stored, err := l.a.Conflicts(t.Context())
	t.check(err)
	for _, want := range (changes{orphan, del("P"+odd, row{"K" + odd: "b" + odd, "U" + odd: "a" + odd, "V" + odd: "v" + odd})}) {
		if !slices.ContainsFunc(stored, func(c replicate.StoredConflict) bool { return statement(c.Change) == statement(want) }) {
			t.Fatalf("%v is not among %v", want, stored)
		}
	}
	t.verify(l.s, l.a, true)

	migration := []string{"ALTER TABLE #P ADD #W varchar(40) DEFAULT @m NOT NULL", "ALTER TABLE #N DROP #V"}
	d.disconnect()
	d.execOdd(migration...)
	t.check(l.s.Migrate(t.Context(), src.spell(migration[0]), src.spell(migration[1])))
	src.execOdd("UPDATE #P SET #W = @n WHERE #K = @a", "UPDATE #N SET #R = @a")
	t.sync(l.s, l.a)
	d.sameOdd(src, "#P migrated", "#N migrated") // a driver may have kept the old queries' columns
	t.check(l.s.Uninstall(t.Context()))
	src.execOdd("DELETE FROM #P WHERE #K = @f")

	x := t.from().openOdd().execOdd("DROP TABLE #N", "INSERT INTO #P VALUES (@a, NULL, @v)", "INSERT INTO #P VALUES (@c, NULL, @v)").node("x" + odd)
	y := t.openOdd().execOdd("DROP TABLE #N").node("y" + odd)
	t.loadWith(x.s, y.a)
	x.write(x.spell("UPDATE #P SET #V = @x"), x.spell("DELETE FROM #P WHERE #K = @c"))
	y.write(y.spell("UPDATE #P SET #V = @y WHERE #K = @a"), y.spell("INSERT INTO #C VALUES (1, @a, @v)"))
	settle(x, y)
	for _, n := range []*node{x, y} {
		n.want(n.spell("SELECT #K, #V FROM #P"), "a"+odd+" y"+odd).count(n.spell("#C"), 1)
		t.check(n.s.Uninstall(t.Context()))
	}
	equal(t, "lost writes", 1, len(lost(x, y)))
}}
