package dialecttest

import (
	"fmt"
	"strings"
)

// shuffle returns a write to the table slot that happens only while there is fuel.
// Key stands for an expression that gives a key.
func shuffle(w *world, key func() string) string {
	const fuelled = " AND EXISTS (SELECT 1 FROM fuel WHERE fuel.n >= 0)"
	free := func(k string) string { return " AND NOT EXISTS (SELECT 1 FROM slot o WHERE o.id = " + k + ")" }
	a, b := key(), key()
	return pick(w,
		fmt.Sprintf("INSERT INTO slot SELECT %s, %d FROM fuel WHERE n >= 0%s", a, w.IntN(1000), free(a)),
		"UPDATE slot SET n = n + 1 WHERE id = "+a+fuelled,
		"UPDATE slot SET n = n + 1 WHERE id >= "+a+fuelled,
		"UPDATE slot SET n = n WHERE id = "+a+fuelled,
		"UPDATE slot SET id = "+b+" WHERE id = "+a+free(b)+fuelled,
		"UPDATE slot SET id = 5 - id WHERE id IN ("+a+", "+b+")"+fuelled,
		"DELETE FROM slot WHERE id = "+a+fuelled)
}

var triggerOrderCase = testCase{"triggers that write to their own table, keys too, leave the log in order", func(t *test) {
	t.needs(t.SelfWritingTriggers)
	t.eachWorld(everyAction, func(t *test, w *world) {
		// With the name k, the column is no key.
		name := pick(w, "id", "k")
		tables, named := []string{"slot(" + name + "; n)", "fuel(id; n)"}, strings.NewReplacer("id", name).Replace
		src, constant := t.open(tables...).insert("fuel", "1, 0"), func() string { return fmt.Sprint(w.IntN(6)) }
		var script []string
		for _, on := range [][2]string{{"INSERT", "NEW"}, {"UPDATE", pick(w, "OLD", "NEW")}, {"DELETE", "OLD"}} {
			key := func() string { return pick(w, constant(), on[1]+".id") }
			body := named("UPDATE fuel SET n = n - 1; " + shuffle(w, key) + "; " + shuffle(w, key) + ";")
			script = append(script, t.Trigger("a_"+strings.ToLower(on[0]), "AFTER "+on[0], "slot", body)...)
		}
		first := w.IntN(len(script) + 1)
		l := t.link(src.exec(script[:first]...), t.open(tables...))
		src.exec(script[first:]...)
		for range 15 {
			for range 1 + w.IntN(3) {
				write := named(shuffle(w, constant))
				// A write that breaks the key is undone whole, and is left at that.
				if _, err := src.exec(fmt.Sprint("UPDATE fuel SET n = ", w.IntN(4))).db.Exec(write); err == nil {
					script = append(script, write)
				}
			}
			t.sync(l.s, l.a)
			equal(t, "rows after\n"+strings.Join(script, "\n"), src.query("SELECT * FROM slot ORDER BY 1, 2"), l.dst.query("SELECT * FROM slot ORDER BY 1, 2"))
		}
	})
}}
