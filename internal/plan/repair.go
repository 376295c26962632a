package plan

import (
	"context"
	"slices"

	"github.com/replicate/replicate/internal/schema"
	"github.com/replicate/replicate/internal/store"
)

// The methods in this file edit an informed plan once it is folded. They take no
// referential action: the next Check reports what each edit leaves to be done.

// Replace gives a row another After, and blames a change for it.
func (p *Plan) Replace(r *Row, after schema.Image, blame int) {
	was := r.After
	p.change = blame
	p.set(r, after)
	p.recheckAround(r, was)
}

// Act takes the referential action that v calls for, if there is one.
func (p *Plan) Act(ctx context.Context, v Violation) (acted bool, err error) {
	if !p.action(v.FK, v.Row.After == nil).Writes() {
		return false, nil
	}
	was := v.Other.After
	p.change = v.Row.Blame(v.FK.To)
	// A default may be the very value that goes. Rechecking would then never end.
	if err := p.act(ctx, v.FK, v.Other, v.Row.After); err != nil || !v.FK.From.Differs(was, v.Other.After) {
		return false, err
	}
	p.recheckAround(v.Other, was)
	return true, nil
}

// recheckAround rechecks the rows whose own checks relied on r as it was.
func (p *Plan) recheckAround(r *Row, was schema.Image) {
	for _, fk := range r.Table.Children {
		if was != nil && fk.To.Differs(was, r.After) {
			for _, child := range p.KnownChildren(fk, was) {
				p.Recheck(child)
			}
		}
	}
	for _, fk := range r.Table.Parents {
		if c := p.cell(fk.To, fk.From, r.After); c != nil && c.vacated != nil {
			p.Recheck(c.vacated)
		}
	}
	for _, k := range r.Table.Uniques {
		for _, other := range p.at(k, r.After).holders() {
			p.Recheck(other)
		}
	}
}

// Revert takes back all that the batch did to a row.
func (p *Plan) Revert(r *Row) {
	p.Replace(r, r.Before, r.Blame(nil))
	r.Fresh, r.Incomplete, r.Healed = false, false, false
}

// Find returns the row that has im's identity, or else an empty one to put it in.
func (p *Plan) Find(ctx context.Context, t *schema.Table, im schema.Image) (*Row, error) {
	if t.Identity != nil {
		if rows, err := p.Holders(ctx, t.Identity, im); err != nil {
			return nil, err
		} else if len(rows) > 0 {
			return rows[len(rows)-1], nil
		}
	}
	r := p.vacant(t, p.identity(t, im))
	r.Fresh = false
	return r, nil
}

// Heal makes a row as the source has it. Columns that the source lacks stay.
func (p *Plan) Heal(ctx context.Context, r *Row, im schema.Image, blame int) (err error) {
	if known := r.Image(); known != nil {
		im = known.With(im)
	} else if im, err = p.withDefaults(ctx, r.Table, im); err != nil {
		return err
	}
	p.Replace(r, im, blame)
	r.Healed, r.Incomplete = true, false
	return nil
}

// Recompute is for a plan that has been written unchecked. It reads what the
// engine computed for the keys of the rows written, and leaves a plan whose only
// changes are those values. It reports false if there are no such keys.
func (p *Plan) Recompute(ctx context.Context) (bool, error) {
	computed := slices.DeleteFunc(p.Tables(), func(t *schema.Table) bool {
		return !slices.ContainsFunc(t.Parents, func(fk *schema.ForeignKey) bool { return fk.From.Computed() }) &&
			!slices.ContainsFunc(t.Children, func(fk *schema.ForeignKey) bool { return fk.To.Computed() })
	})
	if len(computed) == 0 {
		return false, nil
	}
	if !p.Informed {
		return false, ErrUnsure
	}
	written := map[*schema.Table][]*Row{}
	for _, r := range p.Rows {
		if r.touched && r.After != nil {
			written[r.Table] = append(written[r.Table], r)
		}
		r.Before, r.Fresh, r.touched = r.After, false, false
	}
	for _, t := range computed {
		if err := p.recompute(ctx, t, written[t]); err != nil {
			return false, err
		}
	}
	return true, nil
}

func (p *Plan) recompute(ctx context.Context, t *schema.Table, written []*Row) error {
	var wants schema.Wants
	rows := map[*schema.Key][]*Row{}
	for _, r := range written {
		k := t.Identity
		if k == nil {
			given := slices.Clone(r.After)
			for i := range t.Columns {
				if t.Columns[i].Generated != "" {
					given[i] = schema.Absent
				}
			}
			k = p.whole(t, given)
		}
		wants.Add(k, r.After)
		rows[k] = append(rows[k], r)
	}
	for k, values := range wants.All() {
		err := p.tx.Find(ctx, store.Lookup{Key: k, Values: values, Select: t.All}, func(n int, stored schema.Image) {
			r := rows[k][n]
			r.Before = slices.Clone(stored)
			for i := range t.Columns {
				if t.Columns[i].Generated != "" {
					r.Before[i] = r.After[i] // as it was checked
				}
			}
			p.Replace(r, stored, r.Blame(nil))
		})
		if err != nil {
			return err
		}
	}
	return nil
}
