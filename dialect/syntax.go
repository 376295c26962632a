package dialect

import "strings"

// Syntax is the SQL text that differs between engines.
type Syntax interface {
	// Quote returns name as an identifier.
	Quote(name string) string
	// From returns the table as an item of a FROM clause.
	From(t *Table) string
	// Param returns the placeholder of parameter n, counted from 1.
	Param(n int) string
	// Output wraps an expression of c's type so that drivers return it exactly.
	Output(c *Column, expr string) string
	// Equal returns the condition that a stored value of c equals another.
	Equal(c *Column, stored, other string) string
	// Rows returns a query that yields the rows as columns c0, c1 and so on,
	// and their index as n.
	Rows(columns []*Column, rows [][]any) Statement
	// LeftJoin returns an outer join that looks t up anew for each row.
	LeftJoin(t *Table, alias, condition string) string
	// Limit returns the clause that ends a query after n rows.
	Limit(n int) string
	// Lock returns the clause that locks the rows of the table aliased x.
	Lock(l Lock) string
	// Write returns the statement that makes the writes, in order. There are several
	// only with [Traits.JoinsWrites], and the statement is then a query for the
	// number of rows updated.
	Write(writes ...Write) Statement
}

// A Statement is SQL text with its arguments.
type Statement struct {
	SQL  string
	Args []any
	// Counted reports a write that is a query for the number of rows written.
	Counted bool
	// Greedy reports a delete of several rows that removes all their copies, however
	// many [Write.Copies] asks for.
	Greedy bool
}

// A Lock is the hold that a query takes on the rows that it returns.
type Lock uint8

// The locks.
const (
	NoLock   Lock = iota
	KeyLock       // others cannot delete the row or change its keys
	FullLock      // others cannot write the row or give it children
)

// An Op is a kind of write.
type Op uint8

// The kinds of write.
const (
	Insert Op = iota + 1
	Update
	Delete
)

// A Write inserts, updates or deletes a set of rows in one table.
type Write struct {
	Op    Op
	Table *Table
	// Key finds the rows to update or delete, and Set is what to store.
	Key, Set []*Column
	// Reset lists the columns that an update returns to their defaults.
	Reset []*Column
	// Copies, if positive, makes a delete from a table without a key remove
	// that many of the rows that hold exactly the Key values and NULL in Null.
	Copies int
	Null   []*Column
	// Rows hold the values of Key and then of Set.
	Rows [][]any
}

// QuoteName returns name in double quotes, as standard SQL writes identifiers.
func QuoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// QuoteText returns s as a standard SQL string literal.
func QuoteText(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }

// Join renders each item and puts sep between them.
func Join[T any](items []T, sep string, render func(i int, item T) string) string {
	var b strings.Builder
	for i, item := range items {
		if i > 0 {
			b.WriteString(sep)
		}
		b.WriteString(render(i, item))
	}
	return b.String()
}

// QuoteQualified returns the name of a [Table] or [Sequence] as an identifier.
func QuoteQualified(s Syntax, schema, name string) string {
	if schema == "" {
		return s.Quote(name)
	}
	return s.Quote(schema) + "." + s.Quote(localName(schema, name))
}

// QuoteNames returns the names as a list of identifiers.
func QuoteNames(s Syntax, names []string) string {
	return Join(names, ", ", func(_ int, name string) string { return s.Quote(name) })
}
