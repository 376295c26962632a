package engines_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/dialect/dialecttest"
	"github.com/replicate/replicate/internal/engines"
	"github.com/replicate/replicate/internal/fixture"
)

func TestTablesWiderThanTheTargetsRows(t *testing.T) {
	for name, e := range map[string]dialecttest.Engine{"mysql": engines.MySQL(), "firebird": engines.Firebird()} {
		for _, c := range []struct{ columns, size int }{{60, 50}, {70, 255}, {20, 1000}} {
			t.Run(fmt.Sprint(name, " ", c), func(t *testing.T) {
				each := func(format string) string {
					return dialect.Join(make([]int, c.columns), "", func(i, _ int) string { return fmt.Sprintf(format, i, c.size) })
				}
				src := fixture.Postgres(t, "CREATE TABLE keyed (id integer PRIMARY KEY"+each(", c%d varchar(%d)")+")", "CREATE TABLE heap (LIKE keyed)",
					"INSERT INTO keyed SELECT n"+each(", lpad('%d', %d, '😀')")+" FROM generate_series(1, 40) n", "INSERT INTO heap TABLE keyed")
				s, dst := src.Captured(), &fixture.DB{T: t, Dialect: e.Dialect, Pool: e.Open(t)}
				for _, omitted := range dst.Omitted(s) {
					fixture.Equal(t, omitted, true, strings.Contains(omitted, "the length limit of column"))
				}
				own := dst.Captured()
				onward := fixture.SQLite(t).Load(own)
				src.Exec("UPDATE keyed SET c0 = 'a', id = id + 100 WHERE id > 30; UPDATE heap SET c1 = 'b' WHERE id > 30")
				dst.Sync(s).Same(src, "keyed", "heap")
				onward.Sync(own).Same(src, "keyed", "heap")
			})
		}
	}
}
