package mysql

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/define"
	"github.com/replicate/replicate/internal/sqltext"
)

// DefineShared implements [dialect.Definer]. Only MariaDB has sequences.
func (d Dialect) DefineShared(_ []string, _ []dialect.UserType, sequences []dialect.Sequence) (all []string) {
	for _, s := range sequences {
		all = append(all, fmt.Sprintf("CREATE SEQUENCE %s INCREMENT %d MINVALUE %d MAXVALUE %d START %d%s",
			d.Quote(s.Name), s.Increment, s.Min, s.Max, s.Start, sqltext.If(s.Cycle, " CYCLE")))
	}
	return all
}

// Define implements [dialect.Definer]. One statement makes the whole table, since
// nothing would finish a half-made one. With checks off, its parents may follow.
func (d Dialect) Define(t *dialect.Table, catalog *dialect.Catalog) dialect.Definition {
	w := &tableWriter{table: t, catalog: catalog}
	statement := t.Definition
	if statement == "" {
		statement = w.statement()
	}
	return dialect.Definition{Table: []string{"SET foreign_key_checks = 0", statement, "SET foreign_key_checks = 1"}, Omitted: w.omitted}
}

type tableWriter struct {
	Dialect
	table   *dialect.Table
	catalog *dialect.Catalog
	omitted []string
	// unchecked lists the columns that no CHECK may name.
	unchecked []string
	numbered  bool
}

func (w *tableWriter) statement() string {
	t, long := define.Fit(w, w.table, rowBytes, inRow)
	t, short := define.Fit(w, t, pageBytes, inPage)
	w.table, w.omitted = t, slices.Concat(long, short)
	var items []string
	for _, c := range t.Columns {
		items = append(items, w.column(c))
	}
	if len(t.PrimaryKey) > 0 {
		items = append(items, "PRIMARY KEY ("+dialect.QuoteNames(w, t.PrimaryKey)+")")
	}
	for _, index := range t.Indexes {
		if len(index.Columns) == 0 || index.Where != "" {
			w.omitted = append(w.omitted, "index "+index.Name)
			continue
		}
		items = append(items, sqltext.If(index.Unique, "UNIQUE ")+"KEY "+w.Quote(index.Name)+" ("+dialect.Join(index.Columns, ", ", func(_ int, name string) string {
			base := columnOf(t, name).Base
			return w.Quote(name) + sqltext.If(!index.Unique && (strings.HasSuffix(base, "text") || strings.HasSuffix(base, "blob")), "(128)")
		})+")")
	}
	for _, fk := range t.ForeignKeys {
		items = append(items, w.foreignKey(fk))
	}
	for _, check := range t.Checks {
		if slices.ContainsFunc(w.unchecked, func(name string) bool { return strings.Contains(check.Expression, w.Quote(name)) }) {
			w.omitted = append(w.omitted, "check "+check.Expression)
		} else {
			items = append(items, "CHECK ("+check.Expression+")")
		}
	}
	return "CREATE TABLE " + w.From(t) + " (\n\t" + strings.Join(items, ",\n\t") + "\n) ENGINE=InnoDB"
}

func (w *tableWriter) column(c dialect.Column) string {
	t, like := w.table, w.like(w.table, &c, len(w.catalog.Tables))
	item := w.Quote(c.Name) + " " + like.Declared + sqltext.If(like.Collation.Name != "", " COLLATE "+like.Collation.Name)
	if c.Generated != "" {
		return item + " AS (" + c.Generated + ") STORED"
	}
	item += sqltext.If(!c.NotNull, " NULL") + sqltext.If(c.NotNull, " NOT NULL") + sqltext.If(c.OnUpdate != "", " ON UPDATE "+c.OnUpdate)
	leads := func(columns []string) bool { return len(columns) > 0 && columns[0] == c.Name }
	switch {
	case c.Identity != "" && !w.numbered && (leads(t.PrimaryKey) || slices.ContainsFunc(t.Indexes, func(i dialect.Index) bool { return leads(i.Columns) && i.Where == "" })):
		w.numbered, w.unchecked = true, append(w.unchecked, c.Name)
		item += " AUTO_INCREMENT"
	case c.Identity != "":
		w.omitted = append(w.omitted, "the numbering of column "+c.Name)
	case c.Default == "CURRENT_TIMESTAMP":
		item += fmt.Sprintf(" DEFAULT CURRENT_TIMESTAMP(%d)", c.Type.Scale)
	case c.Default != "":
		item += " DEFAULT (" + c.Default + ")"
	}
	return item
}

// like returns the column that c refers to in the end, whose sign and collation it
// must share.
func (w *tableWriter) like(t *dialect.Table, c *dialect.Column, hops int) *dialect.Column {
	for _, fk := range t.ForeignKeys {
		if i, parent := slices.Index(fk.Columns, c.Name), tableOf(w.catalog, fk.Parent); i >= 0 && hops > 0 {
			return w.like(parent, columnOf(parent, fk.ParentColumns[i]), hops-1)
		}
	}
	return c
}

func (w *tableWriter) foreignKey(fk dialect.ForeignKey) string {
	name := cmp.Or(fk.Name, "to "+fk.Parent)
	required := slices.ContainsFunc(fk.Columns, func(name string) bool { return columnOf(w.table, name).NotNull })
	for _, action := range []*dialect.Action{&fk.OnDelete, &fk.OnUpdate} {
		if *action == dialect.SetDefault || *action == dialect.SetNull && required {
			w.omitted, *action = append(w.omitted, string(*action)+" of foreign key "+name), dialect.NoAction
		}
	}
	if fk.Deferrable {
		w.omitted, fk.Deferrable, fk.Deferred = append(w.omitted, "the deferral of foreign key "+name), false, false
	}
	if fk.OnUpdate.Writes() || fk.OnDelete == dialect.SetNull {
		w.unchecked = append(w.unchecked, fk.Columns...)
	}
	return sqltext.ForeignKey(w, &fk, w.Quote(fk.Parent))
}
