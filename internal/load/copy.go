package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/compare"
	"github.com/replicate/replicate/internal/schema"
	"github.com/replicate/replicate/internal/store"
	"github.com/replicate/replicate/internal/target"
)

var (
	// errSlowly sends a group to the applier, which can say what is wrong with it.
	errSlowly = errors.New("the tables cannot be copied in bulk")
	errUnfit  = errors.New("a value does not fit")
)

// copyGroup fills empty or missing tables in one transaction.
func (j *Job) copyGroup(ctx context.Context, group []*schema.Table) error {
	if !j.Target.Traits.TransactionalDDL {
		if err := j.createEmpty(ctx, group); err != nil {
			return err
		}
	}
	// The first look spares tables that are in use the locks that the second has.
	if err := j.Target.Run(ctx, store.Options{Snapshot: true}, func(tx *store.Tx) error { return j.requireVacant(ctx, tx, group) }); err != nil {
		return err
	}
	b := j.bulk(group, j.Rows)
	err := j.Target.Run(ctx, store.Options{Suspend: !j.Target.FireTriggers, Bulk: true}, func(tx *store.Tx) error {
		if err := b.fill(ctx, tx); err != nil {
			return err
		}
		return b.complete(ctx, tx)
	})
	if err == nil {
		b.committed()
	}
	return err
}

// A bulk is the copy of a group.
type bulk struct {
	*creation
	group   []*schema.Table
	session dialect.Session
	// from and to count the job's rows before the group and after it.
	from, to int64
	// begun reports that the missing tables were made.
	begun bool
}

func (j *Job) bulk(group []*schema.Table, from int64) *bulk {
	return &bulk{creation: j.creation(group), group: group, from: from}
}

// fill is the part of the copy that reads the source.
func (b *bulk) fill(ctx context.Context, tx *store.Tx) (err error) {
	b.to = b.from
	if err := b.begin(ctx, tx); err != nil {
		return err
	}
	b.begun = true
	if b.session, err = tx.BeginWrites(ctx, b.intent(b.group)); err != nil {
		return err
	}
	if err := b.requireVacant(ctx, tx, b.group); err != nil {
		return err
	}
	for _, t := range b.group {
		if b.Target.Silent(b.session, b.planned(t), dialect.Insert) != nil {
			return errSlowly
		}
		if err := b.copyTable(ctx, tx, t, &b.to); err != nil {
			return err
		}
	}
	return nil
}

// complete is the rest, which needs the group's parents.
func (b *bulk) complete(ctx context.Context, tx *store.Tx) error {
	if err := b.finish(ctx, tx); err != nil {
		return err
	}
	if err := b.checkKeys(ctx, tx, b.group, b.session); err != nil {
		return err
	}
	return b.handover.record(ctx, tx, b.group)
}

func (b *bulk) committed() {
	b.Rows = b.to
	b.creation.committed()
}

// refused reports whether a copy has failed for its rows, so that the applier may succeed.
func (j *Job) refused(err error) bool {
	return errors.Is(err, errSlowly) || errors.Is(err, errUnfit) || target.Refused(j.Target.Dialect.Classify(err))
}

// requireVacant returns errSlowly if a table rules the copy out.
func (j *Job) requireVacant(ctx context.Context, tx *store.Tx, group []*schema.Table) error {
	for _, t := range group {
		if j.missing(t) {
			continue
		}
		to := j.planned(t)
		if empty, err := tx.IsEmpty(ctx, to); err != nil {
			return err
		} else if !empty || len(to.Triggers) > 0 && slices.ContainsFunc(to.Uniques, func(k *schema.Key) bool { return k.Deferrable }) {
			return errSlowly
		}
	}
	return nil
}

func (j *Job) intent(group []*schema.Table) dialect.Intent {
	in := dialect.Intent{Catalog: j.blueprint.Schema.Catalog, Origin: j.Source.Name(), FireTriggers: j.Target.FireTriggers}
	for _, t := range group {
		to := j.planned(t)
		if in.Tables = append(in.Tables, to.Table); j.missing(t) {
			continue
		}
		in.Suspend, in.Tangled = true, in.Tangled || to.Cycle != nil
		for _, fk := range to.Parents {
			in.Parents = append(in.Parents, fk.To.Table.Table)
		}
	}
	return in
}

// checkKeys makes the checks that were off.
func (j *Job) checkKeys(ctx context.Context, tx *store.Tx, group []*schema.Table, s dialect.Session) error {
	for _, t := range group {
		// Adding a key to a new table checks it.
		if s.Enforcement < dialect.Deferred || j.missing(t) && len(j.blueprint.Definitions[t].ForeignKeys) > 0 {
			continue
		}
		for _, fk := range j.planned(t).Parents {
			if found, err := tx.HasOrphan(ctx, fk); found || err != nil {
				return cmp.Or(err, errSlowly)
			}
		}
	}
	return nil
}

// copyTable reads and converts the next page while it writes one.
func (j *Job) copyTable(ctx context.Context, tx *store.Tx, t *schema.Table, done *int64) error {
	p, err := compare.NewPassage(j.snap, t, j.blueprint.Schema, j.planned(t), j.Target.Transform)
	if err != nil {
		return err
	}
	if piped, err := j.pipe(ctx, tx, p, done); piped || err != nil {
		return err
	}
	type page struct {
		writes []dialect.Write
		read   int
	}
	var reader errgroup.Group
	pages, stopped := make(chan page, 1), make(chan struct{})
	reader.Go(func() error {
		defer close(pages)
		return j.snap.Tx.Stream(ctx, t, func(images []schema.Image) error {
			rows, err := p.Convert(ctx, images)
			if err != nil {
				return err
			}
			writes, err := inserts(p, rows)
			if err != nil {
				return err
			}
			select {
			case pages <- page{writes, len(rows)}:
				return nil
			case <-stopped:
				return errSlowly
			}
		})
	})
	write := func() error {
		defer close(stopped)
		for page := range pages {
			for _, w := range page.writes {
				if _, err := tx.Write(ctx, w); err != nil {
					return fmt.Errorf("writing to table %q: %w", w.Table.Name, err)
				}
			}
			*done += int64(page.read)
			j.show(t, *done)
		}
		return nil
	}
	if err := cmp.Or(write(), reader.Wait()); err != nil {
		return err
	}
	j.show(t, *done)
	return nil
}

// pipe copies a table without decoding its rows, if they arrive as they are and
// hold the target's key.
func (j *Job) pipe(ctx context.Context, tx *store.Tx, p *compare.Passage, done *int64) (bool, error) {
	from, to := dialect.PipeEnd{Table: p.From.Table}, dialect.PipeEnd{Table: p.To.Table, Created: j.missing(p.From)}
	columns := p.Supplied()
	if !j.design.Native || p.Transforms() || len(columns) == 0 ||
		p.To.Identity != nil && slices.ContainsFunc(p.To.Identity.Columns, func(c int) bool { return !slices.Contains(columns, c) }) {
		return false, nil
	}
	for _, c := range columns {
		if !p.Alike(c) {
			return false, nil
		}
		from.Columns, to.Columns = append(from.Columns, p.Origin(c)), append(to.Columns, &p.To.Columns[c])
	}
	show := func(rows int64) { j.show(p.From, *done+rows) }
	rows, piped, err := tx.Pipe(ctx, j.snap.Tx, from, to, show)
	if err != nil {
		return false, fmt.Errorf("copying table %q: %w", p.From.Name, err)
	}
	if piped {
		show(rows)
		*done += rows
	}
	return piped, nil
}

// inserts makes a write of each run of rows that hold the same columns.
func inserts(p *compare.Passage, rows []compare.Row) (writes []dialect.Write, err error) {
	var columns []int
	for i, r := range rows {
		if r.Unfit != nil {
			return nil, errUnfit
		}
		if i == 0 || p.Transforms() && !slices.Equal(columns, p.Held(r.Image)) {
			columns = p.Held(r.Image)
			writes = append(writes, dialect.Write{Op: dialect.Insert, Table: p.To.Table, Set: p.To.Describe(columns)})
		}
		w := &writes[len(writes)-1]
		if i == 0 {
			w.Rows = make([][]any, 0, len(rows))
		}
		if id := p.To.Identity; len(columns) == 0 || id != nil && slices.ContainsFunc(id.Columns, func(c int) bool { return !r.Image.Has(c) || r.Image[c] == nil }) {
			return nil, errSlowly
		}
		for n, c := range columns {
			r.Image[n] = r.Image[c]
		}
		w.Rows = append(w.Rows, r.Image[:len(columns)])
	}
	return writes, nil
}
