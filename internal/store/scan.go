package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/schema"
	"github.com/replicate/replicate/internal/sqltext"
)

// A page of rows ends at whichever of these it reaches first.
const (
	PageRows  = 10_000
	PageBytes = 8 << 20
)

// ErrEnough ends a query early without an error.
var ErrEnough = errors.New("enough rows")

func (tx *Tx) selectAll(t *schema.Table, columns []int) string {
	d := tx.Dialect
	return "SELECT " + dialect.Join(t.Describe(columns), ", ", func(_ int, c *dialect.Column) string {
		return d.Output(c, "x."+d.Quote(c.Name))
	}) + " FROM " + d.From(t.Table) + " x"
}

// images runs a query for some columns of t, and calls visit with each row.
func (tx *Tx) images(ctx context.Context, t *schema.Table, columns []int, s dialect.Statement, visit func(schema.Image) error) error {
	if err := tx.BeginReads(ctx); err != nil {
		return err
	}
	var stopped error
	err := tx.Each(ctx, s, len(columns), func(row []any) error {
		im, err := Decode(t, columns, row)
		if err != nil {
			return fmt.Errorf("row %v: %w", schema.RowKey{Table: t.Name, Key: t.RowKey(im)}, err)
		}
		stopped = visit(im)
		return stopped
	})
	switch {
	case errors.Is(stopped, ErrEnough):
		return nil
	case stopped != nil:
		return stopped
	case err != nil:
		return fmt.Errorf("reading table %q: %w", t.Name, err)
	}
	return nil
}

// Stream calls visit with every row of a table, a page at a time. Unless the
// engine interleaves, visit cannot use the transaction.
func (tx *Tx) Stream(ctx context.Context, t *schema.Table, visit func([]schema.Image) error) error {
	var (
		page []schema.Image
		size int
	)
	err := tx.images(ctx, t, t.All, dialect.Statement{SQL: tx.selectAll(t, t.All)}, func(im schema.Image) error {
		if page, size = append(page, im), size+Size(im); len(page) < PageRows && size < PageBytes {
			return nil
		}
		full := page
		page, size = make([]schema.Image, 0, len(full)), 0
		return visit(full)
	})
	if err != nil || len(page) == 0 {
		return err
	}
	return visit(page)
}

// Pauses reports whether Pages leaves the transaction free during visit.
func (tx *Tx) Pauses(t *schema.Table) bool { return tx.Traits.Interleaves || ordered(t) }

// ordered reports whether a query can go on from a row's key.
func ordered(t *schema.Table) bool {
	return t.Identity != nil && !slices.ContainsFunc(t.Identity.As, func(c *dialect.Column) bool { return c.Type.Unordered })
}

// Pages is Stream with a query for each page, where visit needs that to use the
// transaction.
func (tx *Tx) Pages(ctx context.Context, t *schema.Table, visit func([]schema.Image) error) error {
	if tx.Traits.Interleaves || !ordered(t) {
		return tx.Stream(ctx, t, visit)
	}
	key := t.Identity.Columns
	order := " ORDER BY " + dialect.Join(key, ", ", func(_ int, c int) string { return "x." + tx.Dialect.Quote(t.Columns[c].Name) })
	var last schema.Image
	for most := 64; ; {
		var (
			page []schema.Image
			size int
		)
		full := func() bool { return len(page) >= most || size >= PageBytes }
		// The rows after (a, b) are those with the same a and a greater b, then
		// those with a greater a. Every engine finds each set through the index.
		for same := len(key) - 1; same >= 0 && !full(); same-- {
			s := dialect.Statement{SQL: tx.selectAll(t, t.All)}
			if last == nil {
				same = 0
			} else {
				s.SQL += " WHERE " + dialect.Join(key[:same+1], " AND ", func(i int, c int) string {
					s.Args = append(s.Args, last[c])
					return "x." + tx.Dialect.Quote(t.Columns[c].Name) + sqltext.If(i < same, " = ") + sqltext.If(i == same, " > ") + tx.Dialect.Param(i+1)
				})
			}
			s.SQL += order + tx.Dialect.Limit(most)
			err := tx.images(ctx, t, t.All, s, func(im schema.Image) error {
				if page, size = append(page, im), size+Size(im); full() {
					return ErrEnough
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		if len(page) == 0 {
			return nil
		}
		last, most = slices.Clone(page[len(page)-1]), min(PageRows, 4*len(page))
		if err := visit(page); err != nil {
			return err
		}
	}
}

// CountRows returns the number of rows in a table.
func (tx *Tx) CountRows(ctx context.Context, t *schema.Table) (int64, error) {
	return tx.countIn(ctx, t, tx.Dialect.From(t.Table))
}

// IsEmpty reports whether a table has no rows.
func (tx *Tx) IsEmpty(ctx context.Context, t *schema.Table) (bool, error) {
	n, err := tx.countIn(ctx, t, "(SELECT 1 AS one FROM "+tx.Dialect.From(t.Table)+tx.Dialect.Limit(1)+") x")
	return n == 0, err
}

// countIn counts the rows of a FROM clause that reads t.
func (tx *Tx) countIn(ctx context.Context, t *schema.Table, from string) (int64, error) {
	if err := tx.BeginReads(ctx); err != nil {
		return 0, err
	}
	n, err := sqltext.Get[int64](ctx, tx, "SELECT count(*) FROM "+from)
	if err != nil {
		return 0, fmt.Errorf("reading table %q: %w", t.Name, err)
	}
	return n, nil
}

// Orphans calls visit with each row that refers through fk to nothing.
func (tx *Tx) Orphans(ctx context.Context, fk *schema.ForeignKey, visit func(schema.Image) error) error {
	t := fk.From.Table
	return tx.images(ctx, t, t.Linked, dialect.Statement{SQL: tx.selectAll(t, t.Linked) + tx.whereOrphan(fk)}, visit)
}

// HasOrphan reports whether Orphans would find a row. It looks each value up at most
// once, and needs no more of the table than an index of fk.
func (tx *Tx) HasOrphan(ctx context.Context, fk *schema.ForeignKey) (bool, error) {
	d, t := tx.Dialect, fk.From.Table
	from := d.From(t.Table)
	// The child's collation may take values for equal that the parent's does not.
	collated := func(c *dialect.Column) bool { return c.Collation != dialect.Collation{} }
	if columns := t.Describe(fk.From.Columns); !tx.Traits.HashJoins && !slices.ContainsFunc(columns, collated) {
		from = "(SELECT DISTINCT " + sqltext.Columns(d, columns) + " FROM " + from + ")"
	}
	n, err := tx.countIn(ctx, t, from+" x"+tx.whereOrphan(fk))
	return n > 0, err
}

func (tx *Tx) whereOrphan(fk *schema.ForeignKey) string {
	d := tx.Dialect
	var set, match []string
	for i, c := range fk.To.Table.Describe(fk.To.Columns) {
		own := "x." + d.Quote(fk.From.Table.Columns[fk.From.Columns[i]].Name)
		set, match = append(set, own+" IS NOT NULL"), append(match, d.Equal(c, "p."+d.Quote(c.Name), own))
	}
	refers := strings.Join(set, " AND ")
	if fk.MatchFull {
		refers = strings.Join(set, " OR ")
	}
	return fmt.Sprintf(" WHERE (%s) AND NOT EXISTS (SELECT 1 FROM %s p WHERE %s)", refers, d.From(fk.To.Table.Table), strings.Join(match, " AND "))
}

// Furthest returns the value of column c that a sequence would yield last.
func (tx *Tx) Furthest(ctx context.Context, t *schema.Table, c int, s dialect.Sequence) (sql.NullInt64, error) {
	furthest := "max"
	if s.Increment < 0 {
		furthest = "min"
	}
	d := tx.Dialect
	return sqltext.Get[sql.NullInt64](ctx, tx, fmt.Sprintf("SELECT %s(%s) FROM %s WHERE %[2]s BETWEEN %[4]d AND %[5]d",
		furthest, d.Quote(t.Columns[c].Name), d.From(t.Table), s.Min, s.Max))
}
