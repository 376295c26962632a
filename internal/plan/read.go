package plan

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/schema"
	"github.com/replicate/replicate/internal/store"
)

// Read brings the target's rows into the plan, and locks them. It returns those
// that it found.
func (p *Plan) Read(ctx context.Context, w schema.Wants) (found []*Row, err error) {
	for k, values := range w.All() {
		rows, err := p.read(ctx, k, values...)
		if err != nil {
			return nil, err
		}
		found = append(found, rows...)
	}
	return found, nil
}

func (p *Plan) read(ctx context.Context, k *schema.Key, images ...schema.Image) (found []*Row, err error) {
	t, l := k.Table, store.Lookup{Key: k, Select: k.Table.Linked, Lock: dialect.FullLock}
	if t.Identity == nil {
		l.Select = t.All
	}
	var cells []*cell
	for _, im := range images {
		if c := p.at(k, im); c != nil && !c.read {
			c.read, cells, l.Values = true, append(cells, c), append(l.Values, im)
		}
	}
	if len(cells) == 0 {
		return nil, nil
	}
	seen, misguessed := map[copyOf]int{}, false
	err = p.tx.Find(ctx, l, func(n int, im schema.Image) {
		r := p.adopt(t, im, n, seen)
		if !r.read {
			misguessed = misguessed || r.Before == nil
			p.inform(r, im)
		}
		if !k.Spelled(im, l.Values[n]) {
			if actual := p.at(k, im); !slices.Contains(slices.Collect(cells[n].spellings), actual) {
				cells[n].aliases = &alias{actual, cells[n].aliases}
				misguessed = misguessed || !p.Informed
			}
		}
		found = append(found, r)
	})
	for _, c := range cells {
		if r := c.stored; r != nil && !r.read {
			misguessed = misguessed || r.Before != nil && r.After != nil && !r.Fresh
			r.Before, r.read = nil, true
		}
	}
	if err == nil && misguessed {
		err = ErrUnsure
	}
	return found, err
}

// A copyOf counts the equal rows that one value of a lookup has matched.
type copyOf struct {
	value    int
	contents string
}

// adopt returns the plan's row for one that the target has returned. Any lookup
// that matches a row without an identity matches all its copies, so the nth copy
// is the same row each time.
func (p *Plan) adopt(t *schema.Table, im schema.Image, value int, seen map[copyOf]int) *Row {
	if t.Identity != nil {
		if c := p.at(t.Identity, im); c != nil {
			if c.stored == nil {
				c.stored = p.add(t, im, c)
				c.stored.read = true
			}
			return c.stored
		}
	}
	copies, id := p.table(t).copies, copyOf{value, im.Exact()}
	nth := seen[id]
	if seen[id]++; nth == len(copies[id.contents]) {
		copies[id.contents] = append(copies[id.contents], p.add(t, im, nil))
		copies[id.contents][nth].read = true
	}
	return copies[id.contents][nth]
}

// inform adds what the target holds to a row.
func (p *Plan) inform(r *Row, stored schema.Image) {
	r.Before, r.read = stored, true
	if r.After != nil && !r.Fresh {
		p.place(r, stored.With(r.After), nil)
	}
}

// ReadWhole completes the rows with the columns that are not linked.
func (p *Plan) ReadWhole(ctx context.Context, rows ...*Row) error {
	var tables []*schema.Table
	partial := map[*schema.Table][]*Row{}
	for _, r := range rows {
		if t := r.Table; r.Before != nil && !t.Covers(r.Before) {
			if partial[t] == nil {
				tables = append(tables, t)
			}
			partial[t] = append(partial[t], r)
		}
	}
	for _, t := range tables {
		l := store.Lookup{Key: t.Identity, Select: t.All, Lock: dialect.FullLock}
		for _, r := range partial[t] {
			l.Values = append(l.Values, r.Before)
		}
		if err := p.tx.Find(ctx, l, func(n int, im schema.Image) { p.inform(partial[t][n], im) }); err != nil {
			return err
		}
	}
	return nil
}

// Peek locks the rows that have the images' identities, and calls found with some
// columns of each. The plan learns nothing of them.
func (p *Plan) Peek(ctx context.Context, t *schema.Table, images []schema.Image, columns []int, found func(int, schema.Image)) error {
	err := p.tx.Find(ctx, store.Lookup{Key: t.Identity, Values: images, Select: columns, Lock: dialect.FullLock}, found)
	if _, unreadable := errors.AsType[*schema.ValueError](err); unreadable {
		return ErrUnsure
	}
	return err
}

// Holders returns the rows that have im's value of k, now that the plan has
// read them.
func (p *Plan) Holders(ctx context.Context, k *schema.Key, im schema.Image) ([]*Row, error) {
	_, err := p.read(ctx, k, im)
	return p.at(k, im).holders(), err
}

func (p *Plan) readChildren(ctx context.Context, fk *schema.ForeignKey, parent schema.Image) error {
	var w schema.Wants
	w.AddChildren(fk, parent)
	_, err := p.Read(ctx, w)
	return err
}

// KnownChildren returns the plan's rows that refer to parent through fk.
func (p *Plan) KnownChildren(fk *schema.ForeignKey, parent schema.Image) []*Row {
	return p.cell(fk.From, fk.To, parent).holders()
}

// probe finds out which values the target has, and keeps it from losing them.
func (p *Plan) probe(ctx context.Context, wanted *probe) error {
	k, images, cells := wanted.key, wanted.values, wanted.cells
	if p.index(k).vacates {
		_, err := p.read(ctx, k, images...)
		return err
	}
	l := store.Lookup{Key: k, Values: images}
	// Without the privilege the engine checks too, and takes the lock itself.
	if p.schema.Catalog.Privileged {
		l.Lock = dialect.KeyLock
	}
	if !p.Informed && slices.Contains(k.Table.Uniques, k) {
		p.assumed = append(p.assumed, l)
		for _, c := range cells {
			c.exists = true
		}
		return nil
	}
	return p.tx.Find(ctx, l, func(n int, _ schema.Image) { cells[n].exists = true })
}

// A loss is a row that is deleted, or whose values in some columns change.
type loss struct {
	table   *schema.Table
	image   schema.Image
	changed []int // nil for a delete
}

// readCascades reads, a level at a time, the rows that referential actions
// would reach. Folding reads whatever this misses, a row at a time.
func (p *Plan) readCascades(ctx context.Context, losses []loss) error {
	// Past this depth a cycle of tables is worth one recursive query.
	const deep = 3
	type step struct {
		fk      *schema.ForeignKey
		deletes bool
	}
	for depth := 0; len(losses) > 0; depth++ {
		var steps []step
		wants := map[step]*schema.Wants{}
		for _, l := range losses {
			for _, fk := range l.table.Children {
				action := p.action(fk, l.changed == nil)
				if !action.Writes() || l.changed != nil && !overlap(l.changed, fk.To.Columns) {
					continue
				}
				s := step{fk, l.changed == nil && action == dialect.Cascade}
				if wants[s] == nil {
					steps, wants[s] = append(steps, s), &schema.Wants{}
				}
				wants[s].AddChildren(fk, l.image)
			}
		}
		losses = nil
		for _, s := range steps {
			if s.deletes && depth >= deep {
				if err := p.reachDown(ctx, s.fk, wants[s]); err != nil {
					return err
				}
			}
			found, err := p.Read(ctx, *wants[s])
			if err != nil {
				return err
			}
			for _, r := range found {
				l := loss{table: r.Table, image: r.Before}
				if !s.deletes {
					l.changed = s.fk.From.Columns
				}
				losses = append(losses, l)
			}
		}
	}
	return nil
}

// reachDown adds to w all that deleting its rows would look up in fk's cycle.
func (p *Plan) reachDown(ctx context.Context, fk *schema.ForeignKey, w *schema.Wants) error {
	edges := store.Loop(store.Edge{From: fk.To, To: fk.From}, func(t *schema.Table) (next []store.Edge) {
		for _, fk := range t.Children {
			if fk.InCycle() && p.action(fk, true) == dialect.Cascade {
				next = append(next, store.Edge{From: fk.To, To: fk.From})
			}
		}
		return next
	})
	values := slices.DeleteFunc(slices.Clone(w.Of(fk.From)), func(im schema.Image) bool { return p.at(fk.From, im).read })
	return p.tx.Reach(ctx, edges, values, math.MaxInt32, w.Add)
}

func overlap(a, b []int) bool {
	return slices.ContainsFunc(a, func(c int) bool { return slices.Contains(b, c) })
}
