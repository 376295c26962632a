// Package reorder sorts changes, without a database, for an engine that checks
// keys after every row.
package reorder

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/digraph"
	"github.com/replicate/replicate/internal/schema"
)

// A step is a change, or one half of a change that was split.
type step struct {
	schema.Record
	schema.Change
	// from and to are all that the batch shows of the row before and after.
	from, to schema.Image
	// added marks the half that only blanks or fills a foreign key.
	added bool
}

type slot struct {
	key   *schema.Key
	value string
}

// An event is a step that provides a value, or vacates it.
type event struct {
	step     int
	provides bool
}

// An edge makes step later wait for step earlier.
type edge struct {
	earlier, later int
	doubt          doubt
	// fk is set if blanking it in the child would make the edge needless.
	fk    *schema.ForeignKey
	child int
}

// A doubt marks an edge that rests on what the changes do not show. It gives way
// in a cycle.
type doubt uint8

const (
	certain doubt = iota
	mayFreeValue
	mayRefer
)

// Sort returns the changes in their own order, except that a change moves ahead
// of the first that needs it.
func Sort(s *schema.Schema, records []schema.Record) ([]schema.Record, error) {
	steps := make([]*step, len(records))
	for i, r := range records {
		c, err := s.Change(r)
		// A value that does not fit matters only if it hides that an update names no row.
		if _, unfit := errors.AsType[*schema.ValueError](err); err != nil && !unfit ||
			r.Op == dialect.Update && c.Old == nil && (len(r.Old) > 0 || c.Table.Identity == nil) {
			return nil, fmt.Errorf("change %d: %w", i, err)
		}
		steps[i] = &step{Record: r, Change: c}
	}
	for {
		g := link(steps)
		components := g.components()
		for _, doubt := range []doubt{mayFreeValue, mayRefer} {
			of := digraph.Membership(g.nodes, components)
			g.edges = slices.DeleteFunc(g.edges, func(e edge) bool { return e.doubt == doubt && of[e.earlier] == of[e.later] })
			components = g.components()
		}
		if len(components) == g.nodes {
			var sorted []schema.Record
			for _, component := range components {
				if component[0] < len(steps) {
					sorted = append(sorted, steps[component[0]].Record)
				}
			}
			return sorted, nil
		}
		var err error
		if steps, err = g.split(components); err != nil {
			return nil, err
		}
	}
}

type graph struct {
	steps  []*step
	nodes  int
	edges  []edge
	events map[slot][]event
}

func (g *graph) components() [][]int {
	after := make([][]int, g.nodes)
	for _, e := range g.edges {
		after[e.later] = append(after[e.later], e.earlier)
	}
	for _, earlier := range after {
		slices.Sort(earlier)
	}
	return digraph.Components(after)
}

func (g *graph) add(e edge) {
	if e.earlier != e.later {
		g.edges = append(g.edges, e)
	}
}

func link(steps []*step) *graph {
	g := &graph{steps: steps, nodes: len(steps), events: map[slot][]event{}}
	g.followRows()
	unknown := map[*schema.ForeignKey]int{}
	for i, s := range steps {
		for _, fk := range s.Change.Table.Parents {
			if !fk.From.Differs(s.from, s.to) && (s.to != nil || fk.From.Holds(s.from)) {
				continue
			}
			g.linkTake(i, fk)
			g.linkRelease(i, fk)
			// A row whose old parent is not shown may be the child of any that goes.
			if s.from != nil && !fk.InCycle() && !fk.OnDelete.Writes() && slices.ContainsFunc(fk.From.Columns, func(c int) bool { return !s.from.Has(c) }) {
				if unknown[fk] == 0 {
					unknown[fk], g.nodes = g.nodes, g.nodes+1
				}
				g.add(edge{earlier: i, later: unknown[fk], doubt: mayRefer})
			}
		}
	}
	for i, s := range steps {
		for _, fk := range s.Change.Table.Children {
			if s.to == nil && unknown[fk] > 0 {
				g.add(edge{earlier: unknown[fk], later: i})
			}
		}
	}
	return g
}

// followRows works out each step's images, and orders the steps of each row and
// of each unique value.
func (g *graph) followRows() {
	type row struct {
		table *schema.Table
		id    string
	}
	last, lastInTable := map[row]int{}, map[*schema.Table]int{}
	for i, s := range g.steps {
		t, c := s.Change.Table, s.Change
		if s.from, s.to = c.Old, c.New; len(s.Record.Old) == 0 && c.Op == dialect.Update {
			s.from = t.Pick(s.Record.New, t.Identity.Columns)
		}
		if j, ok := last[row{t, t.ID(s.from)}]; ok && s.from != nil && g.steps[j].to != nil && t.ID(g.steps[j].to) == t.ID(s.from) {
			s.from = g.steps[j].to.With(s.from)
		}
		if c.Op == dialect.Update {
			s.to = s.from.With(c.New)
		}
		for _, im := range []schema.Image{s.from, s.to} {
			if j, ok := last[row{t, t.ID(im)}]; ok && im != nil {
				g.add(edge{earlier: j, later: i})
			}
			last[row{t, t.ID(im)}] = i
		}
		// An earlier update or delete may free a unique value that it does not show.
		if j, ok := lastInTable[t]; ok && !s.added {
			g.add(edge{earlier: j, later: i, doubt: mayFreeValue})
		}
		if c.Op != dialect.Insert && !s.added {
			lastInTable[t] = i
		}
		for _, k := range t.Passing() {
			if k.Differs(s.from, s.to) {
				g.record(slot{k, k.Of(s.from)}, event{i, false})
				g.record(slot{k, k.Of(s.to)}, event{i, true})
			}
		}
	}
}

func (g *graph) record(s slot, e event) {
	if s.value == "" {
		return
	}
	if events := g.events[s]; len(events) > 0 {
		// A value that is taken before its holder leaves changes hands the other way.
		previous := events[len(events)-1]
		overlap := previous.provides && !e.provides && s.key != s.key.Table.Identity &&
			s.key.Table.ID(g.steps[previous.step].to) != s.key.Table.ID(g.steps[e.step].from)
		if overlap {
			g.add(edge{earlier: e.step, later: previous.step, doubt: mayRefer})
		} else {
			g.add(edge{earlier: previous.step, later: e.step})
		}
	}
	g.events[s] = append(g.events[s], e)
}

// around returns the last event of a value up to step i, and the first after it.
func (g *graph) around(s slot, i int) (before, after *event) {
	events := g.events[s]
	n := sort.Search(len(events), func(j int) bool { return events[j].step > i })
	if n > 0 {
		before = &events[n-1]
	}
	if n < len(events) {
		after = &events[n]
	}
	return before, after
}

func (g *graph) linkTake(i int, fk *schema.ForeignKey) {
	before, after := g.around(slot{fk.To, fk.From.Of(g.steps[i].to)}, i)
	switch {
	case before != nil && before.provides:
		g.add(edge{earlier: before.step, later: i, fk: fk, child: i})
	case after != nil && after.provides:
		// An update that does not show the old value may not change it.
		e := edge{earlier: after.step, later: i, fk: fk, child: i, doubt: certain}
		if from := g.steps[after.step].from; from != nil && !slices.ContainsFunc(fk.To.Columns, from.Has) {
			e.doubt = mayRefer
		}
		g.add(e)
		return
	}
	if after != nil && !after.provides {
		g.add(edge{earlier: i, later: after.step})
	}
}

func (g *graph) linkRelease(i int, fk *schema.ForeignKey) {
	before, after := g.around(slot{fk.To, fk.From.Of(g.steps[i].from)}, i)
	for _, e := range []*event{before, after} {
		if e != nil && !e.provides {
			if parent := g.steps[e.step]; parent.to == nil || !fk.OnUpdate.Writes() {
				g.add(edge{earlier: i, later: e.step, fk: fk, child: i})
			}
			return
		}
	}
}

// split blanks a foreign key in each cycle, where the batch's order is backward
// if it can.
func (g *graph) split(components [][]int) ([]*step, error) {
	of := digraph.Membership(g.nodes, components)
	cuts, cut := map[int]edge{}, map[int]bool{}
	for _, backwardOnly := range []bool{true, false} {
		done := maps.Clone(cut)
		for _, e := range g.edges {
			if e.fk == nil || of[e.earlier] != of[e.later] || done[of[e.later]] || backwardOnly && e.earlier < e.later {
				continue
			}
			if s := g.steps[e.child]; !s.added && s.Change.Table.Identity != nil && len(e.fk.Nullable()) > 0 {
				cuts[e.child], cut[of[e.later]] = e, true
			}
		}
	}
	if len(cuts) == 0 {
		return nil, g.describe(components[slices.IndexFunc(components, func(c []int) bool { return len(c) > 1 })])
	}
	var steps []*step
	for i, s := range g.steps {
		if e, ok := cuts[i]; !ok {
			steps = append(steps, s)
		} else if e.child == e.later {
			steps = append(steps, s.fillLater(e.fk)...)
		} else {
			steps = append(steps, s.blankFirst(e.fk)...)
		}
	}
	return steps, nil
}

func (g *graph) describe(cycle []int) error {
	var names []string
	for _, i := range cycle[:min(len(cycle), 6)] {
		if i < len(g.steps) {
			s := g.steps[i]
			im := s.to
			if im == nil {
				im = s.from
			}
			names = append(names, schema.RowKey{Table: s.Change.Table.Name, Key: s.Change.Table.RowKey(im)}.String())
		}
	}
	return fmt.Errorf("no order of single rows can write the cycle of %s, whose foreign keys cannot be NULL; an Applier can", strings.Join(names, ", "))
}

// update returns the step that sets fk's nullable columns in a row.
func update(fk *schema.ForeignKey, row, values schema.Image) *step {
	t := fk.From.Table
	old := t.Pick(t.Identity.Row(row), t.All)
	now := slices.Clone(old)
	for _, c := range fk.Nullable() {
		now[c] = values[c]
	}
	return &step{
		Record: schema.Record{Table: t.Name, Op: dialect.Update, Old: t.Row(old), New: t.Row(now)},
		Change: schema.Change{Table: t, Op: dialect.Update, Old: old, New: now}, added: true,
	}
}

// blanked returns copies of a row and of its image with fk made NULL.
func blanked(fk *schema.ForeignKey, row map[string]any, im schema.Image) (map[string]any, schema.Image) {
	t := fk.From.Table
	row, im = maps.Clone(row), slices.Clone(im)
	maps.DeleteFunc(row, func(name string, _ any) bool {
		c, _ := t.Column(name) // the change has been checked
		return slices.Contains(fk.Nullable(), c)
	})
	for _, c := range fk.Nullable() {
		row[t.Columns[c].Name], im[c] = nil, nil
	}
	return row, im
}

func (s *step) fillLater(fk *schema.ForeignKey) []*step {
	first := *s
	first.Record.New, first.Change.New = blanked(fk, s.Record.New, s.Change.New)
	return []*step{&first, update(fk, s.to, s.to)}
}

func (s *step) blankFirst(fk *schema.ForeignKey) []*step {
	second, first := *s, update(fk, s.from, make(schema.Image, len(s.from)))
	first.Change.Old = s.from
	first.Record.Old = fk.From.Table.Row(s.from)
	if len(s.Record.Old) > 0 {
		second.Record.Old, second.Change.Old = blanked(fk, s.Record.Old, s.Change.Old)
	}
	if s.to != nil {
		// The columns that were blanked must get their values back.
		second.Change.New = s.Change.New.With(update(fk, s.to, s.to).Change.New)
		second.Record.New = maps.Clone(s.Record.New)
		for _, c := range fk.Nullable() {
			if !s.Change.New.Has(c) {
				second.Record.New[fk.From.Table.Columns[c].Name] = s.to[c]
			}
		}
	}
	return []*step{first, &second}
}
