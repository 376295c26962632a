package target

import (
	"context"
	"fmt"
	"strconv"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/schema"
	"github.com/replicate/replicate/internal/store"
)

// Marks holds the furthest value seen of each sequence.
type Marks map[dialect.Sequence]int64

// See notes the values that a row has in numbered columns.
func (m Marks) See(t *schema.Table, im schema.Image) {
	if im == nil || len(t.Sequences) == 0 {
		return
	}
	for c, s := range t.Sequences {
		switch v := im[c].(type) {
		case int64:
			m.Pass(s, v)
		case string:
			if n, err := strconv.ParseInt(v, 10, 64); err == nil {
				m.Pass(s, n)
			}
		}
	}
}

// Pass notes a value that a sequence must not yield. One outside its bounds
// cannot collide, and is ignored.
func (m Marks) Pass(s dialect.Sequence, v int64) {
	furthest, seen := m[s]
	if v >= s.Min && v <= s.Max && (!seen || v > furthest == (s.Increment > 0)) {
		m[s] = v
	}
}

// Advance moves the sequences past their marks. A sequence keeps its stride, so
// that one which yields odd numbers goes on doing so.
func (m Marks) Advance(ctx context.Context, tx *store.Tx) error {
	for s, v := range m {
		if v != s.Start && v > s.Start != (s.Increment > 0) {
			continue
		}
		if err := tx.Advance(ctx, s, v-(v-s.Start)%s.Increment); err != nil {
			return fmt.Errorf(`advancing sequence %q: %w; grant the right to move it, or map its column to "" in Sequences`, s.Name, err)
		}
	}
	return nil
}

func (a *attempt) advanceSequences(ctx context.Context) error {
	marks := Marks{}
	for _, c := range a.work.changes {
		if c.Table != nil && !a.work.HealOnly {
			marks.See(c.Table, c.New)
		}
	}
	for _, r := range a.plan.Rows {
		if r.Healed {
			marks.See(r.Table, r.After)
		}
	}
	return marks.Advance(ctx, a.tx)
}
