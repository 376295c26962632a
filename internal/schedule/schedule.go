// Package schedule turns a plan into statements that an engine accepts, and in
// which its referential actions find nothing to do.
//
// Each row goes from Before to After in one operation if it can. Where
// operations wait for each other, rows take a detour: a foreign key is NULL or a
// unique value is parked for a while, or as a last resort the row is lifted:
// deleted and inserted again.
package schedule

import (
	"context"
	"slices"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/digraph"
	"github.com/replicate/replicate/internal/plan"
	"github.com/replicate/replicate/internal/schema"
	"github.com/replicate/replicate/internal/value"
)

// Caution rises when the engine refuses a schedule for a reason that the schema
// model does not show: a CHECK on a parked value, or a unique index that is
// partial or holds expressions.
type Caution uint8

// The degrees of caution.
const (
	Bold     Caution = iota
	InOrder          // tables with such indexes are updated in the batch's order
	LiftOnly         // their rows are lifted, and nothing is parked
)

// A Schedule is a list of statements.
type Schedule struct {
	Steps []Step
	// Parks reports that it writes values that the batch does not hold.
	Parks bool
}

// A Step is one statement, or for a single Group, as many as its size needs.
type Step []*Group

// A Group is a write with the operation behind each of its rows.
type Group struct {
	dialect.Write
	Table    *schema.Table
	Ops      []*Op
	key, set []int
}

// An Op takes one row from one image to the next.
type Op struct {
	Row      *plan.Row
	From, To schema.Image
	// detour reports that the operation only parks values or puts them back.
	detour bool
	shape  *shape
}

// A CycleError reports rows that the engine can take in no order.
type CycleError struct{ Rows []*plan.Row }

func (*CycleError) Error() string { return "rows form a cycle that the engine cannot write" }

type builder struct {
	plan        *plan.Plan
	enforcement dialect.Enforcement
	caution     Caution
	detours     map[*plan.Row]*detour
	parked      int64
	shapes      map[string]*shape
	ranks       int
	// simple reports that edges were left out, and staggered that they are needed.
	simple, staggered bool

	ops []*Op
	// edges holds what each operation waits for, and is nil if none waits.
	edges [][]edge
	// providers and vacaters hold the operations that give a key a value, and
	// that take one from it.
	providers, vacaters map[slot]int
}

// Build schedules a plan that has no violations. It returns plan.ErrUnsure if a
// blind plan needs a detour.
func Build(ctx context.Context, p *plan.Plan, enforcement dialect.Enforcement, caution Caution) (Schedule, error) {
	b := &builder{plan: p, enforcement: enforcement, caution: caution, detours: map[*plan.Row]*detour{}, shapes: map[string]*shape{}}
	for _, r := range p.Rows {
		b.ranks = max(b.ranks, r.Table.Rank+1)
	}
	for {
		if err := b.listOps(ctx); err != nil {
			return Schedule{}, err
		}
		if err := b.mergeUpdates(ctx); err != nil {
			return Schedule{}, err
		}
		if b.link(); b.edges == nil {
			return Schedule{Steps: b.steps(b.ops, nil), Parks: b.parked > 0}, nil
		}
		if detached, err := b.detachKeepers(ctx); err != nil {
			return Schedule{}, err
		} else if detached {
			continue
		}
		components := digraph.Components(b.predecessors())
		if loosened, err := b.breakCycles(components); err != nil {
			return Schedule{}, err
		} else if loosened {
			continue
		}
		waves := b.assignWaves(components)
		if b.simple && slices.ContainsFunc(waves, func(wave int) bool { return wave > 0 }) {
			b.staggered = true
		} else if !b.shortenChains(waves) {
			return Schedule{Steps: b.waveSteps(components, waves), Parks: b.parked > 0}, nil
		}
	}
}

// changes reports whether there is anything to write for the row.
func changes(r *plan.Row) bool {
	if r.Before == nil || r.After == nil {
		return r.Before != nil || r.After != nil
	}
	return r.Touched() && slices.ContainsFunc(r.Table.All, func(c int) bool { return sets(r.Table, r.Before, r.After, c) || resets(r, c) })
}

func sets(t *schema.Table, from, to schema.Image, c int) bool {
	return to.Has(c) && t.Columns[c].Generated == "" && (from == nil || !value.Identical(from[c], to[c]))
}

func resets(r *plan.Row, c int) bool {
	return r.Fresh && !r.After.Has(c) && r.Table.Columns[c].Generated == ""
}

// mustLift reports an update that no UPDATE can make.
func (b *builder) mustLift(r *plan.Row) bool {
	t := r.Table
	return t.Identity == nil || t.HiddenUnique && b.caution == LiftOnly ||
		slices.ContainsFunc(t.All, func(c int) bool { return t.Columns[c].Identity == dialect.Always && sets(t, r.Before, r.After, c) })
}

func (b *builder) listOps(ctx context.Context) error {
	var lifted []*plan.Row
	rows := make([]*plan.Row, 0, len(b.plan.Rows))
	for _, r := range b.plan.Rows {
		if b.detours[r] == nil && !changes(r) {
			continue
		}
		b.ranks = max(b.ranks, r.Table.Rank+1)
		if r.Before != nil && r.After != nil && b.mustLift(r) {
			b.lift(r)
		}
		if rows = append(rows, r); b.detours[r] != nil && b.detours[r].lifted {
			lifted = append(lifted, r)
		}
	}
	if err := b.plan.ReadWhole(ctx, lifted...); err != nil {
		return err
	}
	b.ops, b.edges = make([]*Op, 0, len(rows)), nil
	direct := make([]Op, len(rows))
	for i, r := range rows {
		if d := b.detours[r]; d != nil {
			for j, op := range d.ops(r) {
				if n := b.addOp(op); j > 0 {
					b.order(n-1, n, edge{kind: sequence})
				}
			}
			continue
		}
		direct[i] = Op{Row: r, From: r.Before, To: r.After}
		b.addOp(&direct[i])
	}
	return nil
}

// addOp adds an operation, or with nil a point that others can wait for.
func (b *builder) addOp(op *Op) int {
	if op != nil {
		op.shape = b.shapeOf(op)
	}
	if b.ops = append(b.ops, op); b.edges != nil {
		b.edges = append(b.edges, nil)
	}
	return len(b.ops) - 1
}

func (op *Op) kind() dialect.Op {
	switch {
	case op.From == nil:
		return dialect.Insert
	case op.To == nil:
		return dialect.Delete
	}
	return dialect.Update
}
