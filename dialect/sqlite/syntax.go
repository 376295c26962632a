package sqlite

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/sqltext"
)

// Quote implements [dialect.Syntax].
func (Dialect) Quote(name string) string { return dialect.QuoteName(name) }

// From implements [dialect.Syntax].
func (d Dialect) From(t *dialect.Table) string { return "main." + d.Quote(t.Name) }

// Param implements [dialect.Syntax].
func (Dialect) Param(int) string { return "?" }

// Output implements [dialect.Syntax]. The plus hides the declared type, from
// which the driver would make a time.Time of text.
func (Dialect) Output(_ *dialect.Column, expr string) string { return "+" + expr }

// Equal implements [dialect.Syntax].
func (d Dialect) Equal(c *dialect.Column, stored, other string) string {
	return stored + " = " + other + " COLLATE " + d.Quote(cmp.Or(c.Collation.Name, "BINARY"))
}

// LeftJoin implements [dialect.Syntax].
func (d Dialect) LeftJoin(t *dialect.Table, alias, condition string) string {
	return "LEFT JOIN " + d.From(t) + " " + alias + " ON " + condition
}

// Limit implements [dialect.Syntax].
func (Dialect) Limit(n int) string { return " LIMIT " + strconv.Itoa(n) }

// Lock implements [dialect.Syntax]. Transactions are serializable as it is.
func (Dialect) Lock(dialect.Lock) string { return "" }

// Rows implements [dialect.Syntax].
func (Dialect) Rows(columns []*dialect.Column, rows [][]any) dialect.Statement {
	if list, ok := integers(rows); ok {
		// The schema keeps a table of the same name out of the way.
		return dialect.Statement{SQL: "SELECT key AS n, value AS c0 FROM temp.json_each(?)", Args: []any{list}}
	}
	b, params := []byte("SELECT column1 AS n"), strings.Repeat(",?", len(columns))
	for i := range columns {
		b = fmt.Appendf(b, ", column%d AS c%d", i+2, i)
	}
	separator := " FROM (VALUES ("
	for i := range rows {
		b = append(strconv.AppendInt(append(b, separator...), int64(i), 10), params...)
		separator = "),("
	}
	return dialect.Statement{SQL: string(append(b, "))"...)), Args: sqltext.Flatten(rows)}
}

// integers returns rows of one integer each as a JSON array, so that one short
// statement serves any number of them.
func integers(rows [][]any) (string, bool) {
	if len(rows[0]) != 1 {
		return "", false
	}
	list := []byte{'['}
	for _, row := range rows {
		n, ok := row[0].(int64)
		if !ok {
			return "", false
		}
		list = append(strconv.AppendInt(list, n, 10), ',')
	}
	list[len(list)-1] = ']'
	return string(list), true
}

// Write implements [dialect.Syntax].
func (d Dialect) Write(writes ...dialect.Write) dialect.Statement {
	w := &writes[0]
	table := d.From(w.Table)
	if w.Op == dialect.Insert {
		rows := sqltext.Repeat("("+sqltext.Repeat("?", len(w.Set))+")", len(w.Rows))
		return dialect.Statement{
			SQL:  "INSERT" + onConflict(w.Table) + " INTO " + table + " (" + sqltext.Columns(d, w.Set) + ") VALUES " + rows,
			Args: sqltext.Flatten(w.Rows),
		}
	}
	update := func(value func(int) string) string {
		return "UPDATE" + onConflict(w.Table) + " " + table + " AS x SET " +
			sqltext.Assignments(d, w, value, func(c *dialect.Column) string { return cmp.Or(c.Default, "NULL") })
	}
	if len(w.Rows) == 1 && w.Copies == 0 {
		param := func(int) string { return "?" }
		verb, row := "DELETE FROM "+table+" AS x", w.Rows[0]
		if w.Op == dialect.Update {
			verb = update(param)
		}
		return dialect.Statement{SQL: verb + " WHERE " + sqltext.Match(d, w.Key, nil, param), Args: slices.Concat(row[len(w.Key):], row[:len(w.Key)])}
	}
	s := d.Rows(slices.Concat(w.Key, w.Set), w.Rows)
	match := sqltext.Match(d, w.Key, w.Null, sqltext.Field)
	switch {
	case w.Op == dialect.Update:
		s.SQL = update(sqltext.Field) + " FROM (" + s.SQL + ") v WHERE " + match
	case w.Copies > 0:
		match += sqltext.If(len(w.Key) > 0, " AND ") + sqltext.All(w.Key, func(i int, c *dialect.Column) string {
			return fmt.Sprintf("x.%[1]s = %[2]s COLLATE BINARY AND typeof(x.%[1]s) = typeof(%[2]s)", d.Quote(c.Name), sqltext.Field(i))
		})
		s.SQL = fmt.Sprintf(`DELETE FROM %[1]s WHERE %[2]s IN (SELECT id FROM (
			SELECT x.%[2]s AS id, row_number() OVER (PARTITION BY v.n) AS copy FROM (%[3]s) v JOIN %[1]s x ON %[4]s
			) WHERE copy <= %[5]d)`, table, rowID(w.Table), s.SQL, match, w.Copies)
	default:
		fields := dialect.Join(w.Key, ", ", func(i int, _ *dialect.Column) string { return sqltext.Field(i) })
		s.SQL = "DELETE FROM " + table + " WHERE (" + sqltext.Columns(d, w.Key) + ") IN (SELECT " + fields + " FROM (" + s.SQL + ") v)"
	}
	return s
}

// onConflict overrides a table's ON CONFLICT REPLACE or IGNORE, which would
// lose rows. FAIL also spares the statement journal, and the library rolls back
// after any error. The clause would reach into triggers, so it is left out
// where they might run and nothing needs overriding.
func onConflict(t *dialect.Table) string {
	if len(t.Triggers) > 0 && !strings.Contains(strings.ToUpper(t.Definition), "CONFLICT") {
		return ""
	}
	return " OR FAIL"
}

// rowID returns a name of the row id that no column hides.
func rowID(t *dialect.Table) string {
	for _, name := range []string{"rowid", "oid"} {
		if !slices.ContainsFunc(t.Columns, func(c dialect.Column) bool { return strings.EqualFold(c.Name, name) }) {
			return name
		}
	}
	return "_rowid_"
}
