package schedule

import (
	"slices"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/schema"
)

// A slot is one value of one key.
type slot struct {
	key   *schema.Key
	value string
}

// An edge says why an operation waits for an earlier one.
type edge struct {
	earlier int
	kind    edgeKind
	key     *schema.Key        // of a handover
	fk      *schema.ForeignKey // of a take or a release
}

type edgeKind uint8

const (
	sequence edgeKind = iota // of one row's operations, or of a cautious table's
	handover                 // the earlier one gives up a unique value
	take                     // the earlier one provides the parent
	release                  // the earlier one stops referring to this row
)

// strict reports that the two operations cannot share a statement.
func (e edge) strict() bool { return e.kind <= handover }

func (b *builder) order(earlier, later int, e edge) {
	if earlier != later {
		if e.earlier = earlier; b.edges == nil {
			b.edges = make([][]edge, len(b.ops), cap(b.ops))
		}
		b.edges[later] = append(b.edges[later], e)
	}
}

func (b *builder) predecessors() [][]int {
	after := make([][]int, len(b.edges))
	for i, edges := range b.edges {
		for _, e := range edges {
			after[i] = append(after[i], e.earlier)
		}
	}
	return after
}

func (b *builder) link() {
	b.providers, b.vacaters = map[slot]int{}, map[slot]int{}
	// While rows only come and go, the order of tables settles every foreign key
	// that is not part of a cycle, unless a cycle holds some rows back.
	simple := len(b.detours) == 0 && b.caution == Bold && !b.staggered
	// In a blind plan no identity passes from row to row, so only foreign keys wait for one.
	unwatched := !b.plan.Informed && b.enforcement == dialect.Off
	vacated := map[*schema.Key]bool{}
	for i, op := range b.ops {
		if op.From == nil {
			continue
		}
		for _, k := range op.Row.Table.Passing() {
			if (!unwatched || k != k.Table.Identity) && k.Holds(op.From) && k.Differs(op.From, op.To) {
				b.vacaters[slot{k, k.Of(op.From)}], vacated[k] = i, true
				simple = simple && op.To == nil
			}
		}
	}
	for i, op := range b.ops {
		if op.To == nil || len(vacated) == 0 {
			continue
		}
		for _, k := range op.Row.Table.Passing() {
			if !vacated[k] || !k.Differs(op.From, op.To) {
				continue
			}
			// A parked value is provided and then vacated, by the same row.
			if j, ok := b.vacaters[slot{k, k.Of(op.To)}]; ok && (b.ops[j].Row != op.Row || j < i) {
				b.order(j, i, edge{kind: handover, key: k})
				simple = false
			}
		}
	}
	b.simple = simple
	if b.enforcement != dialect.Off {
		b.linkForeignKeys(simple)
	}
	if b.caution > Bold {
		b.linkHiddenUniques()
	}
}

// acts reports whether the engine does anything about fk before it commits.
func (b *builder) acts(fk *schema.ForeignKey) bool {
	return !fk.Assumed && (b.enforcement != dialect.Deferred || fk.OnDelete.Writes() || fk.OnUpdate.Writes())
}

func (b *builder) linkForeignKeys(simple bool) {
	for i, op := range b.ops {
		for _, fk := range op.Row.Table.Children {
			if op.To != nil && (!simple || fk.InCycle()) && fk.To.Differs(op.From, op.To) {
				b.providers[slot{fk.To, fk.To.Of(op.To)}] = i
			}
		}
	}
	for i, op := range b.ops {
		for _, fk := range op.Row.Table.Parents {
			if simple && !fk.InCycle() || !b.acts(fk) || !fk.From.Differs(op.From, op.To) {
				continue
			}
			if j, ok := b.vacaters[slot{fk.To, fk.From.Of(op.From)}]; ok {
				b.order(i, j, edge{kind: release, fk: fk})
			}
			taken := slot{fk.To, fk.From.Of(op.To)}
			_, contested := b.vacaters[taken]
			if j, ok := b.providers[taken]; ok && taken.value != "" && (b.enforcement != dialect.Deferred || contested) {
				b.order(j, i, edge{kind: take, fk: fk})
			}
		}
	}
}

// linkHiddenUniques puts deletes first, then updates in the batch's order, then
// inserts, in each table whose unique values cannot be seen.
func (b *builder) linkHiddenUniques() {
	var tables []*schema.Table
	ops := map[*schema.Table][]int{}
	for i, op := range b.ops {
		if t := op.Row.Table; t.HiddenUnique && !op.detour {
			if ops[t] == nil {
				tables = append(tables, t)
			}
			ops[t] = append(ops[t], i)
		}
	}
	for _, t := range tables {
		slices.SortStableFunc(ops[t], func(i, j int) int { return b.ops[i].Row.Blame(nil) - b.ops[j].Row.Blame(nil) })
		deleted := b.addOp(nil)
		last := deleted
		for _, i := range ops[t] {
			if b.ops[i].kind() == dialect.Delete {
				b.order(i, deleted, edge{kind: sequence})
			} else if b.ops[i].kind() == dialect.Update {
				b.order(last, i, edge{kind: sequence})
				last = i
			}
		}
		for _, i := range ops[t] {
			if b.ops[i].kind() == dialect.Insert {
				b.order(last, i, edge{kind: sequence})
			}
		}
	}
}
