package schedule

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/schema"
)

// A shape is what the operations that can share a statement have in common.
type shape struct {
	table                 *schema.Table
	op                    dialect.Op
	key, set, reset, null []int
	serial                int
	// ops gathers the operations of one wave.
	ops []*Op
}

func (b *builder) shapeOf(op *Op) *shape {
	const (
		unused = iota
		set
		reset
		key
		null
	)
	t, kind := op.Row.Table, op.kind()
	var buffer [64]byte
	id := append(binary.LittleEndian.AppendUint32(buffer[:0], uint32(t.Rank)), byte(kind))
	for c := range t.Columns {
		role := byte(unused)
		switch {
		case kind == dialect.Delete && (t.Identity != nil || !op.From.Has(c)):
		case kind == dialect.Delete && op.From[c] == nil:
			role = null
		case kind == dialect.Delete:
			role = key
		case sets(t, op.From, op.To, c):
			role = set
		case kind == dialect.Update && !op.detour && resets(op.Row, c):
			role = reset
		}
		id = append(id, role)
	}
	s := b.shapes[string(id)]
	if s == nil {
		var columns [null + 1][]int
		for c, role := range id[len(id)-len(t.Columns):] {
			columns[role] = append(columns[role], c)
		}
		s = &shape{table: t, op: kind, key: columns[key], set: columns[set], reset: columns[reset], null: columns[null], serial: len(b.shapes)}
		if kind != dialect.Insert && t.Identity != nil {
			s.key = t.Identity.Columns
		}
		b.shapes[string(id)] = s
	}
	return s
}

// compare orders the statements of a wave. With keys enforced, parents come before
// their children and go after them. Otherwise each table is written in one go, while
// its pages are cached, and its rows give up unique values before others take them.
func (b *builder) compare(x, y *shape) int {
	position := func(s *shape) int {
		switch {
		case s.op == dialect.Delete && b.enforcement == dialect.Off:
			return 3 * s.table.Rank
		case s.op == dialect.Delete:
			return 4*b.ranks - s.table.Rank
		case s.op == dialect.Update:
			return 3*s.table.Rank + 1
		}
		return 3*s.table.Rank + 2
	}
	return cmp.Or(position(x)-position(y), x.serial-y.serial)
}

// assignWaves numbers the operations so that each wave can run after the last.
func (b *builder) assignWaves(components [][]int) []int {
	waves := make([]int, len(b.ops))
	for _, component := range components {
		wave := 0
		for _, i := range component {
			for _, e := range b.edges[i] {
				if _, within := slices.BinarySearch(component, e.earlier); within {
					continue
				}
				if b.sharesWave(e, i) {
					wave = max(wave, waves[e.earlier])
				} else {
					wave = max(wave, waves[e.earlier]+1)
				}
			}
		}
		for _, i := range component {
			waves[i] = wave
		}
	}
	return waves
}

func (b *builder) sharesWave(e edge, later int) bool {
	if e.strict() || b.enforcement == dialect.PerStatement {
		return !e.strict()
	}
	first, second := b.ops[e.earlier].shape, b.ops[later].shape
	// Engines insert the rows of a statement in order.
	return b.compare(first, second) < 0 || first == second && first.op == dialect.Insert
}

func (b *builder) waveSteps(components [][]int, waves []int) (steps []Step) {
	var byWave [][]int
	for _, component := range components {
		for _, i := range component {
			for waves[i] >= len(byWave) {
				byWave = append(byWave, nil)
			}
			byWave[waves[i]] = append(byWave[waves[i]], i)
		}
	}
	for _, wave := range byWave {
		ops, needs := make([]*Op, len(wave)), map[*shape]*shape{}
		for n, i := range wave {
			ops[n] = b.ops[i]
			for _, e := range b.edges[i] {
				if b.enforcement != dialect.PerStatement || waves[e.earlier] != waves[i] {
					continue
				}
				if s, earlier := ops[n].shape, b.ops[e.earlier].shape; b.compare(earlier, cmp.Or(needs[s], s)) > 0 {
					needs[s] = earlier
				}
			}
		}
		steps = append(steps, b.steps(ops, needs)...)
	}
	return steps
}

// steps returns the statements of a wave. Needs holds, for a shape that cannot run
// before some later ones, the last of them.
func (b *builder) steps(wave []*Op, needs map[*shape]*shape) (steps []Step) {
	var shapes []*shape
	for _, op := range wave {
		if op != nil {
			if op.shape.ops == nil {
				shapes = append(shapes, op.shape)
			}
			op.shape.ops = append(op.shape.ops, op)
		}
	}
	slices.SortFunc(shapes, b.compare)
	var until *shape
	for _, s := range shapes {
		if b.edges == nil && s.op != dialect.Insert && s.table.Identity != nil && len(s.table.Triggers) == 0 {
			schema.Sort(s.table.Identity, s.ops, func(op *Op) schema.Image { return op.From })
		}
		groups, last := s.groups(s.ops), cmp.Or(needs[s], s)
		switch s.ops = nil; {
		case until != nil && b.compare(s, until) <= 0:
			steps[len(steps)-1] = append(steps[len(steps)-1], groups...)
		case last != s || b.enforcement == dialect.PerStatement:
			steps = append(steps, groups)
		default:
			for _, g := range groups {
				steps = append(steps, Step{g})
			}
		}
		if until == nil || b.compare(last, until) > 0 {
			until = last
		}
	}
	return steps
}

// groups makes the writes for operations of one shape. Deletes from a table
// without a key are grouped by the number of equal rows that go.
func (s *shape) groups(ops []*Op) (groups []*Group) {
	if s.op != dialect.Delete || s.table.Identity != nil {
		return []*Group{s.group(ops, 0)}
	}
	var distinct []*Op
	copies := map[string]int{}
	for _, op := range ops {
		if copies[op.From.Exact()]++; copies[op.From.Exact()] == 1 {
			distinct = append(distinct, op)
		}
	}
	byCopies := map[int][]*Op{}
	for _, op := range distinct {
		n := copies[op.From.Exact()]
		byCopies[n] = append(byCopies[n], op)
	}
	for _, n := range slices.Sorted(maps.Keys(byCopies)) {
		groups = append(groups, s.group(byCopies[n], n))
	}
	return groups
}

func (s *shape) group(ops []*Op, copies int) *Group {
	t := s.table
	g := &Group{Table: t, Write: dialect.Write{
		Op: s.op, Table: t.Table, Copies: copies,
		Key: t.Describe(s.key), Set: t.Describe(s.set), Reset: t.Describe(s.reset), Null: t.Describe(s.null),
	}, key: s.key, set: s.set}
	return g.With(ops...)
}

// With returns a group like g for other operations.
func (g *Group) With(ops ...*Op) *Group {
	other := *g
	other.Ops, other.Rows = ops, make([][]any, len(ops))
	if len(g.key) == 0 && len(g.set) == len(g.Table.Columns) {
		for i, op := range ops {
			other.Rows[i] = op.To
		}
		return &other
	}
	cells := make([]any, 0, len(ops)*(len(g.key)+len(g.set)))
	for i, op := range ops {
		start := len(cells)
		for _, c := range g.key {
			cells = append(cells, op.From[c])
		}
		for _, c := range g.set {
			cells = append(cells, op.To[c])
		}
		other.Rows[i] = cells[start:]
	}
	return &other
}

// Toward returns the write that would take op's row straight to another image.
func Toward(op *Op, to schema.Image) *Group {
	trial := &Op{Row: op.Row, From: op.From, To: to, detour: true}
	b := builder{shapes: map[string]*shape{}}
	return b.shapeOf(trial).group([]*Op{trial}, 0)
}
