package capture

import (
	"slices"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/schema"
	"github.com/replicate/replicate/internal/value"
)

// A layout pairs an entry's values with a table's columns. Its table is nil if
// there is no such table any more.
type layout struct {
	table *schema.Table
	// columns holds -1 for a value whose column is gone.
	columns []int
}

// layouts holds the layouts of one query's entries, which share their lists of columns.
type layouts map[*string]*layout

func (known layouts) of(s *schema.Schema, e *dialect.Entry) *layout {
	if e.Table == "" {
		return &layout{}
	}
	l := known[&e.Columns[0]]
	if l == nil {
		l = newLayout(s, e)
		known[&e.Columns[0]] = l
	}
	return l
}

func newLayout(s *schema.Schema, e *dialect.Entry) *layout {
	t, err := s.Table(e.Table)
	if err != nil {
		return &layout{}
	}
	l := &layout{table: t, columns: make([]int, len(e.Columns))}
	for i, name := range e.Columns {
		if l.columns[i], err = t.Column(name); err != nil {
			l.columns[i] = -1
		}
	}
	return l
}

// image puts an entry's values in their columns. One that cannot be decoded, as from
// before a change of type, stays as it is if keep is set, and is otherwise left out.
func (l *layout) image(values []any, keep bool) schema.Image {
	if values == nil {
		return nil
	}
	im := l.table.Blank()
	for i, v := range values {
		if c := l.columns[i]; c >= 0 {
			if decoded, err := value.Decode(&l.table.Columns[c].Type, v); err == nil {
				im[c] = decoded
			} else if keep {
				im[c] = v
			}
		}
	}
	return im
}

// canonical reports whether converting a value of column c would leave it as it is.
func (l *layout) canonical(c int, v any) bool {
	t := &l.table.Columns[c].Type
	converted, err := value.Convert(t, value.Export(t, v))
	return err == nil && value.Identical(converted, v)
}

// packed is image for values that are in the table's order, and reports whether it
// is canonical. So is known, if it is not nil.
func (l *layout) packed(values []any, known schema.Image) (schema.Image, bool) {
	im := schema.Image(slices.Clone(values))
	for c, v := range im {
		if known != nil && value.Identical(known[c], v) || l.canonical(c, v) {
			continue
		}
		var err error
		if im[c], err = value.Decode(&l.table.Columns[c].Type, v); err != nil || !l.canonical(c, im[c]) {
			return nil, false
		}
	}
	return im, true
}

func (l *layout) record(e *dialect.Entry) schema.Record {
	c := &schema.Change{Table: l.table, Op: dialect.Update}
	if e.Old == nil {
		c.Op = dialect.Insert
	} else if e.New == nil {
		c.Op = dialect.Delete
	}
	r, ok := schema.Record{Table: l.table.Name, Op: c.Op, Packed: c}, slices.Equal(l.columns, l.table.All)
	if ok {
		c.Old, ok = l.packed(e.Old, nil)
	}
	if ok {
		c.New, ok = l.packed(e.New, c.Old)
	}
	if ok {
		return r
	}
	c.Old, c.New = l.image(e.Old, true), l.image(e.New, true)
	return r.Unpacked()
}
