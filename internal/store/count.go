package store

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/schema"
	"github.com/replicate/replicate/internal/sqltext"
)

// Count returns the number of rows that Find would find for all the lookups, and sorts
// their values. It may miss a row that a policy hides, and count one only once for two
// spellings of its value.
func (tx *Tx) Count(ctx context.Context, lookups ...Lookup) (total int, err error) {
	for some := range slices.Chunk(lookups, MaxJoined) {
		n, err := tx.countJoined(ctx, some)
		if total += n; err != nil {
			return 0, err
		}
	}
	return total, nil
}

// MaxJoined bounds the lookups or the writes that share a statement to spare round trips.
// Planning it takes more than linear time.
const MaxJoined = 16

func (tx *Tx) countJoined(ctx context.Context, lookups []Lookup) (total int, err error) {
	add := func(s dialect.Statement) error {
		n, err := sqltext.Get[int](ctx, tx, s.SQL, s.Args...)
		total += n
		return err
	}
	var (
		listed, tables []string
		args           []any
	)
	for _, l := range lookups {
		schema.Sort(l.Key, l.Values, func(im schema.Image) schema.Image { return im })
		if query, ok := tx.listing(&args, l); ok {
			listed, tables = append(listed, "("+counting(query)+")"), append(tables, l.Key.Table.Name)
		} else if err := tx.lookUp(ctx, l, func(s dialect.Statement, _ []int) error {
			return add(dialect.Statement{SQL: counting(s.SQL), Args: s.Args})
		}); err != nil {
			return 0, err
		}
	}
	if listed != nil {
		if err := add(dialect.Statement{SQL: "SELECT " + strings.Join(listed, " + "), Args: args}); err != nil {
			return 0, fmt.Errorf("reading %s: %w", Tables(tables), err)
		}
	}
	return total, nil
}

func counting(query string) string { return "SELECT count(*) FROM (" + query + ") found" }

// Tables names a statement's tables in an error.
func Tables(names []string) string {
	return "table " + dialect.Join(slices.Compact(names), " or ", func(_ int, name string) string { return strconv.Quote(name) })
}

// listing returns the lookup as a [dialect.Lister] would make it.
func (tx *Tx) listing(args *[]any, l Lookup) (query string, ok bool) {
	d := tx.Dialect
	lister, ok := d.(dialect.Lister)
	if !ok || len(l.Key.Columns) > 1 {
		return "", false
	}
	c, rows := l.Key.Columns[0], make([][]any, len(l.Values))
	for i, im := range l.Values {
		rows[i] = im[c : c+1]
	}
	condition, ok := lister.In(args, compared(l.Key)[0], rows)
	return "SELECT 1 FROM " + d.From(l.Key.Table.Table) + " x WHERE " + condition + d.Lock(l.Lock), ok
}
