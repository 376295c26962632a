package define

import (
	"cmp"
	"slices"

	"github.com/replicate/replicate/dialect"
)

// Integer returns the narrowest of an engine's integers that holds t.
func Integer[T any](t dialect.Type, of16, of32, of64 T) T {
	switch {
	case t.Size == 0 || t.Size > 32:
		return of64
	case t.Size > 16:
		return of32
	}
	return of16
}

// Fit returns t with its widest strings unbounded, as many as it takes for the
// columns' widths to add up to no more than most, and says what is lost. It leaves
// the columns of indexes and keys alone.
func Fit(d dialect.Definer, t *dialect.Table, most int, width func(*dialect.Column) int) (_ *dialect.Table, omitted []string) {
	fitted, indexed := *t, slices.Clone(t.PrimaryKey)
	for _, index := range t.Indexes {
		indexed = append(indexed, index.Columns...)
	}
	for _, fk := range t.ForeignKeys {
		indexed = append(indexed, fk.Columns...)
	}
	fitted.Columns = slices.Clone(t.Columns)
	var bounded []*dialect.Column
	for i := range fitted.Columns {
		c := &fitted.Columns[i]
		if most -= width(c); c.Type.Size > 0 && (c.Type.Kind == dialect.Text || c.Type.Kind == dialect.Bytes) && !slices.Contains(indexed, c.Name) {
			bounded = append(bounded, c)
		}
	}
	slices.SortStableFunc(bounded, func(a, b *dialect.Column) int { return cmp.Compare(width(b), width(a)) })
	for _, c := range bounded {
		unbounded := d.Column(dialect.Type{Kind: c.Type.Kind}, false)
		if saved := width(c) - width(&unbounded); most < 0 && saved > 0 {
			c.Type, c.Declared, c.Base = unbounded.Type, unbounded.Declared, unbounded.Base
			most, omitted = most+saved, append(omitted, "the length limit of column "+c.Name)
		}
	}
	return &fitted, omitted
}
