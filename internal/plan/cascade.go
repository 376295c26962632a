package plan

import (
	"context"
	"slices"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/schema"
)

// action returns what fk does when a parent is deleted, or else updated.
func (p *Plan) action(fk *schema.ForeignKey, deleted bool) dialect.Action {
	switch {
	case p.Complete && fk.Assumed:
		return dialect.NoAction
	case p.Complete && deleted:
		return fk.OnDelete
	case p.Complete:
		return fk.OnUpdate
	case deleted:
		return fk.StreamDelete
	}
	return fk.StreamUpdate
}

// write gives a row a new image, and takes the referential actions that follow
// unless the batch lists their results itself.
func (p *Plan) write(ctx context.Context, r *Row, after schema.Image) error {
	type event struct {
		table    *schema.Table
		was, now schema.Image
	}
	was := r.After
	if p.set(r, after); p.Complete || len(r.Table.Children) == 0 {
		return nil
	}
	for events := []event{{r.Table, was, after}}; len(events) > 0; {
		e := events[0]
		events = events[1:]
		for _, fk := range e.table.Children {
			if !p.action(fk, e.now == nil).Writes() || !fk.To.Differs(e.was, e.now) {
				continue
			}
			if e.now == nil && p.table(e.table).trusted {
				if len(p.KnownChildren(fk, e.was)) > 0 {
					return ErrTooTrusting // the action reaches them only if the parent exists
				}
				continue
			}
			if err := p.readChildren(ctx, fk, e.was); err != nil {
				return err
			}
			for _, child := range p.KnownChildren(fk, e.was) {
				was := child.After
				if err := p.act(ctx, fk, child, e.now); err != nil {
					return err
				}
				events = append(events, event{child.Table, was, child.After})
			}
		}
	}
	return nil
}

// act takes fk's action on one child of a parent that has become parent.
func (p *Plan) act(ctx context.Context, fk *schema.ForeignKey, child *Row, parent schema.Image) (err error) {
	t, action := child.Table, p.action(fk, parent == nil)
	if !child.read {
		if child.Before != nil || parent != nil || action != dialect.Cascade || len(t.Children) > 0 {
			return ErrUnsure
		}
		child.Before = keyOnly(t, child.After) // the insert may have met a row
	}
	after := slices.Clone(child.After)
	switch {
	case action == dialect.Cascade && parent == nil:
		after = nil
	case action == dialect.Cascade:
		// A value that the column cannot hold is left for the engine to refuse.
		moved, _ := fk.From.Across(fk.To, parent)
		after = after.With(moved)
	default:
		for _, c := range fk.From.Columns {
			if parent == nil && len(fk.DeleteColumns) > 0 && !slices.Contains(fk.DeleteColumns, t.Columns[c].Name) {
				continue
			}
			if after[c] = nil; action == dialect.SetDefault {
				if after[c], err = p.defaultOf(ctx, t, c); err != nil {
					return err
				}
			}
		}
	}
	if !p.Informed && after != nil && t.Identity != nil && t.Identity.Differs(child.After, after) {
		return ErrUnsure
	}
	p.set(child, after)
	return nil
}
