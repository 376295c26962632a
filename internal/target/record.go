package target

import (
	"cmp"
	"context"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/ledger"
	"github.com/replicate/replicate/internal/plan"
)

// record gives a version to each row that the mended plan is about to write.
func (t *trial) record(ctx context.Context) error {
	var (
		mended []*plan.Row
		names  []ledger.Name
	)
	for i := 0; t.work.informed && i < len(t.plan.Rows); i++ {
		r := t.plan.Rows[i]
		im := r.Image()
		if im == nil {
			im = t.mender.Evicted[r].Image // it may have come and gone within the batch
		}
		if !r.Touched() || r.Table.Identity == nil || im == nil {
			continue
		}
		n := ledger.NameOf(r.Table, im)
		if r.Before != nil && t.byID[n.ID] != nil && t.held[n.ID] == nil {
			return errRaced
		}
		if r.Healed || t.mender.Overruled[r] {
			mended, names = append(mended, r), append(names, n)
		}
	}
	if err := cmp.Or(t.book.Fetch(ctx, names), t.plan.ReadWhole(ctx, mended...)); err != nil {
		return err
	}
	for i, r := range mended {
		if err := t.recordMended(names[i], r); err != nil {
			return err
		}
	}
	for _, c := range t.claims {
		switch c.verdict {
		case taken:
			t.book.Put(c.Name, c.version, t.work.Origin, c.image == nil)
		case imposed:
			t.book.Overrule(c.Name, c.version.Born, false, c.version)
		case ignored:
		}
	}
	var err error
	t.outcome.lost = len(t.losers)
	if t.outcome.kept, err = t.book.Close(ctx); t.Dialect.Classify(err) == dialect.UniqueViolation && !t.meshed.Swap(true) {
		return errRaced
	}
	return err
}

// recordMended is for a row that does not end as its claim, if it has one, says.
func (t *trial) recordMended(n ledger.Name, r *plan.Row) error {
	own := t.book.Version(n)
	top, deleted := own, r.Before == nil && own.Clock > 0
	if c := t.byID[n.ID]; c != nil && c.verdict != ignored {
		if c.version.Compare(top.Stamp) > 0 {
			top = c.version
		}
		deleted, c.verdict = c.image == nil, ignored
	}
	healed, err := ledger.Parse(t.mender.Version(r))
	if err != nil {
		return err
	}
	order := healed.Compare(top.Stamp)
	if r.Healed && r.Before != nil && !r.Before.Agrees(r.After) && !healed.Covers(own.Stamp) {
		t.lose(n, r.Before, "a row from another node needs it as that node has it")
	}
	if r.Healed && !t.mender.Overruled[r] && (order > 0 || order == 0 && !deleted) {
		t.book.Put(n, healed.Knowing(top), t.work.Origin, false)
		return nil
	}
	if deleted && r.After != nil && t.book.Node == "" {
		// No one would hear of a version from here, so the delete only waits.
		if t.book.Linger(n, top) {
			t.lose(n, nil, "the row has children here that the delete does not list, and stays for as long as they do")
		}
		return nil
	}
	if deleted && r.After != nil {
		t.lose(n, nil, "another node has given the row a child meanwhile, so it survives")
	}
	born := own.Born
	if r.Healed {
		born = healed.Born
	} else if r.Before == nil {
		born = top.Born
	}
	t.book.Overrule(n, born, r.After == nil, top, healed)
	return nil
}

// applied counts the claims that have won.
func (t *trial) applied() (n int) {
	for _, c := range t.claims {
		if c.verdict != ignored {
			n++
		}
	}
	return n
}
