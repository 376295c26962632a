package sqlite

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/sqltext"
)

// A rival is a row that holds a unique value of the row being written, and that
// a REPLACE would therefore remove, without firing its triggers. A BEFORE trigger
// cannot tell a REPLACE from a write that will be ignored or refused, so it only
// notes the rivals, and an AFTER trigger logs those that have gone.

// An indexTerm is a column of an index or, without a Column, an expression.
type indexTerm struct {
	Index, Column, Collation string
	Seq                      int
	Primary                  bool
}

// readUniques returns the terms of each unique index of a table. The graph will
// not do: it cannot describe a constraint that has collations of its own.
func readUniques(ctx context.Context, q dialect.Querier, table string) (uniques [][]indexTerm, err error) {
	terms, err := sqltext.Select[indexTerm](ctx, q, `SELECT i.name AS "index", coalesce(x.name, '') AS "column",
		upper(x.coll) AS collation, x.seqno AS seq, i.origin = 'pk' AS "primary"
		FROM pragma_index_list(?, 'main') i, pragma_index_xinfo(i.name, 'main') x WHERE i."unique" AND x.key ORDER BY i.name, x.seqno`, table)
	for _, term := range terms {
		if term.Seq == 0 {
			uniques = append(uniques, nil)
		}
		uniques[len(uniques)-1] = append(uniques[len(uniques)-1], term)
	}
	return uniques, err
}

// slot returns where replicate_rivals keeps a column.
func (w *triggerWriter) slot(name string) string {
	return "replicate_rivals.c" + strconv.Itoa(slices.Index(w.columns, name))
}

// note returns the statement that notes the rows x of a FROM clause.
func (w *triggerWriter) note(layout int64, from string) string {
	place := "NULL"
	if w.key == nil {
		place = "x." + rowID(w.table)
	}
	return fmt.Sprintf("INSERT INTO replicate_rivals (layout, place, %s) SELECT %d, %s, %s%s", w.slots(), layout, place, w.fields("x"), from)
}

// noted is the condition that a rival is the given row, OLD or NEW.
func (w *triggerWriter) noted(row string) string {
	columns, place := w.key, ""
	if columns == nil {
		columns, place = w.columns, " AND replicate_rivals.place = "+row+"."+rowID(w.table)
	}
	return sqltext.All(columns, func(_ int, name string) string { return w.slot(name) + " IS " + row + "." + dialect.QuoteName(name) }) + place
}

// logRivals returns the statements that log some rivals as deleted and forget them.
func (w *triggerWriter) logRivals(from string) string {
	return w.logAt(strconv.Itoa(opDelete), "replicate_rivals.place", w.slots()) + from + ";\n\tDELETE" + from
}

// watchRivals returns the triggers that note rivals, the statements that log the
// displaced ones, and the one that forgets a rival written in the ordinary way.
func (w *triggerWriter) watchRivals() (before []string, displaced, settled string) {
	rivals := w.rivals()
	if rivals == nil {
		return nil, "", ""
	}
	own := fmt.Sprintf(" FROM replicate_rivals WHERE layout = %d", w.layout)
	displaced = w.logRivals(own + " AND NOT EXISTS (SELECT 1" + w.finds(w.slot, "replicate_rivals.place") + ")")
	itself := strings.TrimPrefix(w.findsRow("OLD"), w.from())
	for _, event := range [][2]string{{"insert", ""}, {"update", " AND NOT (" + itself + ")"}} {
		// Each index has its own query: SQLite scans the table for an OR with COLLATE in it.
		// The notes that it clears may be those of an outer write, whose turn has yet to come.
		found, statements, other := []string{}, []string{displaced, "DELETE" + own}, event[1]
		for _, rival := range rivals {
			found = append(found, "EXISTS (SELECT 1"+w.from()+rival+event[1]+")")
			statements = append(statements, w.note(w.layout, w.from()+rival+other))
			other += " AND NOT coalesce(" + rival + ", 0)"
		}
		before = append(before, w.trigger("before_"+event[0], "BEFORE "+strings.ToUpper(event[0]), strings.Join(found, " OR "), statements...))
	}
	return before, displaced, "DELETE" + own + " AND " + w.noted("OLD")
}

// watchKeyChanges returns the triggers that clear a key, in the log, before a row
// moves onto it. Otherwise a reader would see two rows there, as in a shift of
// keys, and a later change could go to the wrong one. The key looks taken in two
// cases, which are noted under the layout's negative:
//
//   - UPDATE OR REPLACE displaces its holder. The note is that row.
//   - A cascade or a trigger writes to the moved row, and is logged before the move.
//     The note is the key, with the end of the log for its place.
func (w *triggerWriter) watchKeyChanges() []string {
	if w.key == nil {
		return nil
	}
	var (
		// Only an update that names one of these pays for the triggers.
		event        = "UPDATE OF " + dialect.QuoteNames(Dialect{}, w.key) + ", rowid, oid, _rowid_"
		moves, taken = "NOT (" + w.same(w.key) + ")", w.exists("NEW")
		notes        = fmt.Sprintf(" FROM replicate_rivals WHERE layout = %d AND ", -w.layout)
		own          = notes + w.noted("NEW")
		slot         = func(_ int, name string) string { return "c" + strconv.Itoa(slices.Index(w.columns, name)) }
		value        = func(_ int, name string) string { return "NEW." + dialect.QuoteName(name) }
	)
	// Updates that were ignored leave their notes behind.
	stale := fmt.Sprintf("DELETE%s(%s OR CASE WHEN place IS NULL THEN %s ELSE NOT EXISTS (SELECT 1%s) END)", notes, w.noted("NEW"), taken, w.finds(w.slot, ""))
	mark := fmt.Sprintf("INSERT INTO replicate_rivals (layout, place, %s) SELECT %d, %s, %s WHERE NOT %s",
		dialect.Join(w.key, ", ", slot), -w.layout, lastID, dialect.Join(w.key, ", ", value), taken)
	written := fmt.Sprintf(" AND EXISTS (SELECT 1 FROM replicate_log WHERE id > (SELECT place%s) AND layout = %d AND %s)",
		own, w.layout, sqltext.All(w.key, func(i int, name string) string { return slot(i, name) + " IS " + value(i, name) }))
	return []string{
		w.trigger("before_rekey", "BEFORE "+event, moves, stale, w.note(-w.layout, w.findsRow("NEW")), mark),
		w.trigger("rekey", "AFTER "+event, moves, w.logRivals(own+" AND place IS NULL"), w.logCurrent(opDelete, "NEW")+written, "DELETE"+own),
	}
}

// rivals returns the condition that x is a rival of NEW, for each index in which
// a rival would need a delete of its own.
func (w *triggerWriter) rivals() (conditions []string) {
	for _, terms := range w.uniques {
		// An insert of exactly the same key overwrites on the target too.
		if terms[0].Primary && !slices.ContainsFunc(terms, func(term indexTerm) bool { return term.Collation != "BINARY" }) {
			continue
		}
		conditions = append(conditions, "("+w.collides(terms)+")")
	}
	return conditions
}

// collides returns the condition that x and NEW are equal in one index.
func (w *triggerWriter) collides(terms []indexTerm) string {
	var index dialect.Index
	if i := slices.IndexFunc(w.table.Indexes, func(index dialect.Index) bool { return index.Name == terms[0].Index }); i >= 0 {
		index = w.table.Indexes[i]
	}
	condition := sqltext.All(terms, func(i int, term indexTerm) string {
		collate := " COLLATE " + dialect.QuoteName(term.Collation)
		if term.Column != "" {
			return fmt.Sprintf("x.%[1]s = NEW.%[1]s%s", dialect.QuoteName(term.Column), collate)
		}
		asRow := dialect.Join(w.columns, ", ", func(_ int, name string) string { return fmt.Sprintf("NEW.%[1]s AS %[1]s", dialect.QuoteName(name)) })
		return fmt.Sprintf("(%[1]s) = (SELECT %[1]s FROM (SELECT %s))%s", indexExpression(index.Definition, i), asRow, collate)
	})
	return condition + sqltext.If(index.Where != "", " AND ("+unqualified(index.Where, w.table.Name)+"\n)")
}

// indexExpression returns term i of a CREATE INDEX statement, without its direction.
func indexExpression(definition string, i int) string {
	term := tokenize(definition).group().split(",")[i]
	// After an operator, the word is the name of a column.
	if n := len(term); n > 1 && term[n-1].is("ASC", "DESC") && term[n-2].endsOperand() {
		term = term[:n-1]
	}
	last := term[len(term)-1]
	return definition[term[0].start : last.start+len(last.text)]
}
