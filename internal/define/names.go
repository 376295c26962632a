package define

import (
	"slices"
	"strings"

	"github.com/replicate/replicate/internal/schema"
	"github.com/replicate/replicate/internal/sqltext"
)

// respell changes the case of a name that needs no quotes on the source, so that
// it needs none on the target. It leaves a name that only its case tells from one
// of its siblings, or that could not be matched with the source's afterwards.
func (d *Design) respell(name string, siblings []string) string {
	from, to := strings.ToLower, strings.ToUpper
	if d.FromUpper {
		from, to = to, from
	}
	if d.FromUpper == d.Dialect.Traits().UpperNames || name != from(name) || name != from(to(name)) ||
		slices.ContainsFunc(siblings, func(other string) bool { return other != name && strings.EqualFold(other, name) }) {
		return name
	}
	return to(name)
}

// tableName returns the name under which one of the source's tables is created.
func (d *Design) tableName(t *schema.Table) string {
	return d.respell(t.Name, d.tableNames)
}

// columnNames does the same for some of its columns.
func (d *Design) columnNames(t *schema.Table, names ...string) (respelled []string) {
	for _, name := range names {
		respelled = append(respelled, d.respell(name, sqltext.Kept(t.Table, nil)))
	}
	return respelled
}
