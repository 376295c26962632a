package load

import (
	"context"
	"slices"
	"time"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/schema"
	"github.com/replicate/replicate/internal/store"
)

// inFlight bounds the target's connections that a load uses at once.
const inFlight = 3

// loadGroups loads groups in order. One that overlap has left is loaded by itself.
func (j *Job) loadGroups(ctx context.Context, groups [][]*schema.Table) error {
	for len(groups) > 0 {
		done, err := j.overlap(ctx, groups)
		if err != nil || done == len(groups) {
			return err
		}
		if err := j.loadGroup(ctx, groups[done]); err != nil {
			return err
		}
		groups = groups[done+1:]
	}
	return nil
}

// overlap creates groups of missing tables, and fills each while the indexes and
// keys of those before it are built. They commit in order, and it returns how many have.
func (j *Job) overlap(ctx context.Context, groups [][]*schema.Table) (done int, err error) {
	if t := j.Target.Traits; !t.TransactionalDDL || t.SingleWriter {
		return 0, nil
	}
	var (
		copies []*bulk
		tails  []*store.Tail
	)
	defer func() {
		for _, tail := range tails {
			_ = tail.Wait() // for a panic in Progress; it has been done otherwise
		}
	}()
	for i, rows := 0, j.Rows; i < len(groups) && err == nil; i++ {
		if slices.ContainsFunc(groups[i], func(t *schema.Table) bool { return !j.missing(t) }) || i >= inFlight && tails[i-inFlight].Wait() != nil {
			break
		}
		b, earlier, start := j.bulk(groups[i], rows), tails, time.Now()
		var tail *store.Tail
		tail, err = j.Target.Split(ctx, func(tx *store.Tx) error { return b.fill(ctx, tx) }, func(tx *store.Tx) error {
			// The group before may be waiting for a name that this one holds.
			if i > 0 && !earlier[i-1].Commits(time.Second+10*time.Since(start)) {
				return errSlowly
			}
			return b.complete(ctx, tx)
		})
		copies, tails, rows = append(copies, b), append(tails, tail), b.to
	}
	for _, tail := range tails {
		if tail.Wait() == nil {
			done++
		}
	}
	for _, b := range copies[:done] {
		b.committed()
	}
	// Making a table may take one that had yet to commit, as the type of a column.
	if kind := j.Target.Dialect.Classify(err); err != nil && !copies[len(copies)-1].begun || j.refused(err) || kind == dialect.Retryable || kind == dialect.Unavailable {
		err = nil
	}
	return done, err
}
