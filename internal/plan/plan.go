// Package plan folds a batch into the net change of each row, with cascades
// made explicit, and finds the keys that the result would violate.
//
// An informed plan reads every row that the batch names. A blind plan reads as
// little as it can: it guesses that inserted rows are new and that updated rows
// exist, so that a wrong guess makes the write fail, and it gives up with
// [ErrUnsure] wherever a wrong guess could pass unseen.
package plan

import (
	"errors"
	"slices"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/schema"
	"github.com/replicate/replicate/internal/store"
)

// ErrUnsure reports that the batch needs an informed plan.
var ErrUnsure = errors.New("the batch needs an informed plan")

// ErrTooTrusting reports that the batch needs a plan that is not Trusting.
var ErrTooTrusting = errors.New("the batch leaves cascades to the target")

// Options say how to fold a batch.
type Options struct {
	Informed bool
	// Complete reports that the batch lists cascaded rows.
	Complete bool
	// Partial reports that the rest of a cascade may be in the next batch.
	Partial bool
	// NoUpsert keeps an update of an absent row from inserting it.
	NoUpsert bool
	// Trusting lets a blind plan take the batch's word for the children of the rows that
	// it deletes. The engine must take no referential actions.
	Trusting bool
}

// A Plan holds the rows that a batch touches, and those read on the way. It
// lives within one transaction.
type Plan struct {
	Options
	// Rows are in the order in which they were first met.
	Rows []*Row

	tx      *store.Tx
	schema  *schema.Schema
	tables  []*table // by rank
	dirty   []*Row
	rows    slab[Row]
	pasts   slab[past]
	cells   slab[cell]
	entries slab[entry]
	// assumed holds the parents that ConfirmParents has yet to look for, and childless
	// the values that ConfirmChildless must not find.
	assumed   []store.Lookup
	childless schema.Wants
	// appends reports a blind plan of nothing but inserts. It need not look for a
	// row's earlier changes, since the engine refuses a second row with its key.
	appends bool
	// change is the change being folded, or the one to blame for a repair.
	change int
	clock  int
}

// New returns an empty plan.
func New(tx *store.Tx, s *schema.Schema, o Options) *Plan {
	return &Plan{Options: o, tx: tx, schema: s, tables: make([]*table, len(s.Tables))}
}

// A Row follows one row through a batch, whatever happens to its key.
type Row struct {
	Table *schema.Table
	// Before is the row in the target, and After the row once the batch is
	// done. They hold at least the linked columns, if the row has been read.
	Before, After schema.Image
	// Fresh reports that the row was deleted and made again, so that the
	// columns which After lacks take their defaults.
	Fresh bool
	// Incomplete reports that an update found no row and lacks columns.
	Incomplete bool
	// Healed reports that After was taken from the source.
	Healed bool

	read, touched, dirty, inserted bool
	position                       int32 // among its table's rows
	// past is nil in a blind plan.
	*past
}

type past struct {
	// History holds what each change made of the row, oldest first.
	History []Version
	// overwritten is what the last insert replaced.
	overwritten schema.Image
	// arrived tells when the row took its key, and is 0 if it always had it.
	arrived int
}

// A Version is a row as a change left it.
type Version struct {
	Change int
	Image  schema.Image
}

// Touched reports whether anything but a read has happened to the row.
func (r *Row) Touched() bool { return r.touched }

// Image returns After, or Before for a row that is deleted.
func (r *Row) Image() schema.Image {
	if r.After != nil {
		return r.After
	}
	return r.Before
}

// Blame returns the change that gave the row its last value of k, or with a nil
// key the last change of all. It is -1 if no change touched the row.
func (r *Row) Blame(k *schema.Key) int {
	if r.past == nil || len(r.History) == 0 {
		return -1
	}
	i := len(r.History) - 1
	for k != nil && i > 0 && !k.Differs(r.History[i-1].Image, r.After) {
		i--
	}
	return r.History[i].Change
}

// table is the plan's part of one table.
type table struct {
	rows []*Row
	// expected is the number of changes to the table, and ops that of each kind.
	expected int
	ops      [dialect.Delete + 1]int
	// identified reports that a key is all that the plan needs to write a row.
	identified bool
	// trusted and guarded are what Plan.trusts and guarded say of the table.
	trusted bool
	guarded []int
	// copies holds the target's rows that have no identity, by their contents.
	copies  map[string][]*Row
	indexes []*index
	// wholes holds the keys that Table.Whole has given, by their columns.
	wholes map[string]*schema.Key
	// narrower holds the keys of the inserts that lack columns, if the table has no identity.
	narrower []*schema.Key
	defaults map[int]any
}

func (p *Plan) table(t *schema.Table) *table {
	state := p.tables[t.Rank]
	if state == nil {
		state = &table{copies: map[string][]*Row{}, wholes: map[string]*schema.Key{}, defaults: map[int]any{}}
		p.tables[t.Rank] = state
	}
	return state
}

// Tables returns the tables in which the plan touches a row, parents first.
func (p *Plan) Tables() (tables []*schema.Table) {
	for rank, state := range p.tables {
		if state != nil && slices.ContainsFunc(state.rows, (*Row).Touched) {
			tables = append(tables, p.schema.Tables[rank])
		}
	}
	return tables
}

// add makes a row. Known, here and below, is as in place.
func (p *Plan) add(t *schema.Table, before schema.Image, known *cell) *Row {
	r, state := p.rows.next(), p.table(t)
	*r = Row{Table: t, Before: before, position: int32(len(state.rows))}
	if p.Informed {
		r.past = p.pasts.next()
	}
	p.Rows, state.rows = append(p.Rows, r), append(state.rows, r)
	if before != nil {
		p.place(r, before, known)
	}
	return r
}

// set gives the row a new After on behalf of the current change.
func (p *Plan) set(r *Row, after schema.Image) { p.setAt(r, after, nil) }

func (p *Plan) setAt(r *Row, after schema.Image, known *cell) {
	if id := r.Table.Identity; p.Informed && id != nil && id.Differs(r.After, after) {
		p.clock++
		r.arrived = p.clock
	}
	if p.Informed {
		r.History = append(r.History, Version{p.change, after})
	}
	r.touched, r.Incomplete = true, r.Incomplete && after != nil
	p.place(r, after, known)
	p.Recheck(r)
}

// Recheck has the next Check look at the row again.
func (p *Plan) Recheck(r *Row) {
	if !r.dirty {
		r.dirty = true
		p.dirty = append(p.dirty, r)
	}
}
