package plan

import (
	"cmp"
	"context"
	"slices"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/schema"
	"github.com/replicate/replicate/internal/store"
)

// A blind plan assumes that the target has the parents which the batch does not give,
// and a Trusting one that deleted rows have no children which it does not name. Either
// takes one count to confirm, where knowing would take reading the rows.

// ConfirmParents returns ErrUnsure unless the target has the parents that Check has
// assumed. If they are many it looks in the background, and the error comes from the
// transaction's next statement.
func (p *Plan) ConfirmParents(ctx context.Context) error {
	const many = 128
	assumed, wanted := p.assumed, 0
	for _, l := range assumed {
		wanted += len(l.Values)
	}
	p.assumed = nil
	count := func(tx *store.Tx) error {
		if found, err := tx.Count(ctx, assumed...); err != nil || found < wanted {
			return cmp.Or(err, ErrUnsure)
		}
		return nil
	}
	if wanted < many {
		return count(p.tx)
	}
	p.tx.Go(count)
	return nil
}

// ConfirmChildless returns ErrTooTrusting unless the deleted rows have left no children.
// It must follow the writes, whose locks keep new children away.
func (p *Plan) ConfirmChildless(ctx context.Context) error {
	var children []store.Lookup
	for k, values := range p.childless.All() {
		children = append(children, store.Lookup{Key: k, Values: values})
	}
	if found, err := p.tx.Count(ctx, children...); err != nil || found > 0 {
		return cmp.Or(err, ErrTooTrusting)
	}
	return nil
}

// trusts reports whether t's rows can be deleted without reading their children.
func (p *Plan) trusts(t *schema.Table) bool {
	return p.Trusting && !slices.ContainsFunc(t.Children, func(fk *schema.ForeignKey) bool {
		if fk.To != t.Identity || fk.Assumed || fk.From.Table.RowSecurity || fk.From.Computed() {
			return true
		}
		if p.Complete || !p.action(fk, true).Writes() {
			return false
		}
		// A batch that lists a cascade deletes children too. If it updates them, or they have
		// children of their own, the outcome depends on when the action would have come.
		ops := p.table(fk.From.Table).ops
		return ops[dialect.Delete] == 0 || ops[dialect.Update] > 0 || len(fk.From.Table.Children) > 0
	})
}
