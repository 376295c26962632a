package plan

import (
	"slices"

	"github.com/replicate/replicate/internal/schema"
)

// An index finds the plan's rows by the value that they now have in a key.
type index struct {
	key *schema.Key
	// entries holds each row's entry, by the row's position.
	entries []*entry
	// packed holds the values that Key.Pack takes, and encoded the rest.
	packed  map[uint64]*cell
	encoded map[string]*cell
	// vacates reports that some row gives up a value that it has in the target, so that
	// finding a value there does not make it a parent.
	vacates bool
}

// A cell holds all that the plan knows of one value of a key.
type cell struct {
	head *entry
	// read reports that the target's rows with the value are all in the plan.
	read bool
	// probed reports that the target was asked for the value, and exists its answer.
	probed, exists bool
	// stored is the row that has this identity in the target, or is guessed to.
	stored *Row
	// vacated is the row that has the value in the target and gives it up.
	vacated *Row
	// aliases lists the values that the engine took for equal and this code would not.
	aliases *alias
}

type alias struct {
	*cell
	next *alias
}

// spellings yields the cell and its aliases.
func (c *cell) spellings(yield func(*cell) bool) {
	if c == nil || !yield(c) {
		return
	}
	for a := c.aliases; a != nil && yield(a.cell); {
		a = a.next
	}
}

// An entry says that a row has a cell's value, until it is left.
type entry struct {
	row  *Row
	cell *cell
	next *entry
	left bool
}

// A slab hands out values from blocks, to spare an allocation for each.
type slab[T any] struct {
	free []T
	used int
}

func (s *slab[T]) next() *T {
	if len(s.free) == 0 {
		s.free = make([]T, min(s.used+1, 256))
	}
	v := &s.free[0]
	s.free, s.used = s.free[1:], s.used+1
	return v
}

func (p *Plan) index(k *schema.Key) *index {
	state := p.table(k.Table)
	for _, ix := range state.indexes {
		if ix.key == k {
			return ix
		}
	}
	ix := &index{key: k, entries: make([]*entry, 0, max(len(state.rows), state.expected))}
	state.indexes = append(state.indexes, ix)
	for _, r := range state.rows {
		p.enter(ix, r, nil)
	}
	return ix
}

// cell returns the cell of the value that im has in from, which is k or the other
// end of a foreign key. It is nil if im has no such value.
func (p *Plan) cell(k, from *schema.Key, im schema.Image) *cell {
	if word, ok := from.Pack(im); ok {
		return p.intern(k, &p.index(k).packed, word)
	}
	var buffer [48]byte
	value, ok := from.Append(buffer[:0], im)
	if !ok {
		return nil
	}
	ix := p.index(k)
	if c := ix.encoded[string(value)]; c != nil {
		return c // without copying the value
	}
	return p.intern(k, &ix.encoded, string(value))
}

// intern returns a value's cell in one of k's maps, making either if need be.
func (p *Plan) intern[V comparable](k *schema.Key, cells *map[V]*cell, value V) *cell {
	c := (*cells)[value]
	if c == nil {
		if state := p.table(k.Table); *cells == nil {
			*cells = make(map[V]*cell, max(len(state.rows), state.expected))
		}
		c = p.cells.next()
		(*cells)[value] = c
	}
	return c
}

// at returns the cell of im's value of k, or nil.
func (p *Plan) at(k *schema.Key, im schema.Image) *cell { return p.cell(k, k, im) }

// place gives a row an After, and keeps the indexes right. Known, if not nil, is
// the cell of After's identity.
func (p *Plan) place(r *Row, after schema.Image, known *cell) {
	was := r.After
	r.After = after
	for _, ix := range p.table(r.Table).indexes {
		switch {
		case was != nil && after != nil && ix.key.Spelled(was, after):
		case ix.key == r.Table.Identity:
			p.enter(ix, r, known)
		default:
			p.enter(ix, r, nil)
		}
	}
}

func (p *Plan) enter(ix *index, r *Row, c *cell) {
	for len(ix.entries) <= int(r.position) {
		ix.entries = append(ix.entries, nil)
	}
	if c == nil {
		c = p.at(ix.key, r.After)
	}
	if old := ix.entries[r.position]; old != nil {
		if old.cell == c {
			return
		}
		old.left, ix.entries[r.position] = true, nil
	}
	if c != nil {
		e := p.entries.next()
		*e = entry{row: r, cell: c, next: c.first()}
		ix.entries[r.position], c.head = e, e
	}
}

// first returns the newest entry that has not been left, and drops those above it.
func (c *cell) first() *entry {
	for c.head != nil && c.head.left {
		c.head = c.head.next
	}
	return c.head
}

// holder returns the row that last took the value and still has it, or nil.
func (c *cell) holder() *Row {
	for spelling := range c.spellings {
		if e := spelling.first(); e != nil {
			return e.row
		}
	}
	return nil
}

// holders returns the rows that have the value, in the order they took it.
func (c *cell) holders() []*Row { return c.holdersIn(nil) }

// holdersIn is holders in the room of an empty slice.
func (c *cell) holdersIn(rows []*Row) []*Row {
	for spelling := range c.spellings {
		for e := spelling.first(); e != nil; e = e.next {
			if !e.left {
				rows = append(rows, e.row)
			}
		}
	}
	slices.Reverse(rows)
	return rows
}

// has reports whether a row will have the value, once it has been probed.
func (c *cell) has() bool { return c.holder() != nil || !c.read && c.exists }

// whole returns the key that compares the columns which im holds.
func (p *Plan) whole(t *schema.Table, im schema.Image) *schema.Key {
	held := make([]byte, len(im))
	for i := range im {
		if im.Has(i) {
			held[i] = 1
		}
	}
	wholes := p.table(t).wholes
	if wholes[string(held)] == nil {
		wholes[string(held)] = t.Whole(im)
	}
	return wholes[string(held)]
}
