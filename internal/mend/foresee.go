package mend

import (
	"fmt"
	"slices"

	"github.com/replicate/replicate/internal/plan"
	"github.com/replicate/replicate/internal/schema"
)

// Foresee gives each conflict those that skipping its change would lead to, since a
// chain of rows would otherwise take an attempt for each. It may open questions.
func (m *Mender) Foresee(conflicts []*Conflict) {
	// inserted holds the rows that one change alone has made, by that change.
	inserted := map[int]*plan.Row{}
	for _, r := range m.plan.Rows {
		if r.Before == nil && r.After != nil && len(r.History) == 1 && !r.Healed {
			inserted[r.Blame(nil)] = r
		}
	}
	seen := map[int]bool{}
	for _, c := range conflicts {
		seen[c.Change] = true
	}
	for queue := slices.Clone(conflicts); len(queue) > 0; queue = queue[1:] {
		c, parent := queue[0], inserted[queue[0].Change]
		if parent == nil {
			continue
		}
		// Another row may come to hold the value of any other key.
		for _, fk := range parent.Table.Children {
			for _, child := range m.plan.KnownChildren(fk, parent.After) {
				if change := child.Blame(nil); !fk.Assumed && fk.To == parent.Table.Identity && inserted[change] == child && !seen[change] && m.irreplaceable(parent) {
					missing := schema.RowKey{Table: fk.Parent, Key: fk.To.Row(parent.After)}
					next := m.Conflict(MissingParent, child, change, fmt.Sprintf("it needs %s, whose change is skipped; skip this one too", missing))
					next.Constraint, next.Missing = fk.String(), append(next.Missing, missing)
					seen[change], c.Next, queue = true, append(c.Next, next), append(queue, next)
				}
			}
		}
	}
}

// irreplaceable reports whether the source has nothing better than a refused row.
func (m *Mender) irreplaceable(r *plan.Row) bool {
	f := m.aboutFamily(r)
	return f.status != unknown && f.status != absent && (f.status != present || f.image.Agrees(r.After))
}
