package load

import (
	"context"
	"errors"
	"slices"

	"github.com/replicate/replicate/internal/mend"
	"github.com/replicate/replicate/internal/schema"
	"github.com/replicate/replicate/internal/store"
	"github.com/replicate/replicate/internal/target"
)

// stride is the most ancestors that are held in memory for one page of rows.
const stride = 20_000

// A tooDeep stops a batch whose ancestors go on past a stride.
type tooDeep struct{ frontier []schema.RowKey }

func (*tooDeep) Error() string { return "the ancestors go too deep" }

// put writes a page of the source's rows. Where their ancestors go deeper than a
// stride, it climbs to the top a stride at a time, keeping only the keys at which
// it stopped, and writes on the way back down.
func (j *Job) put(ctx context.Context, from *schema.Table, page []schema.Record, transformed bool) error {
	if !j.snap.Tx.Pauses(from) {
		return j.apply(ctx, &target.Work{Records: page, Transformed: transformed}, nil)
	}
	var (
		stops   [][]schema.RowKey
		bounded = true
		counted bool
		rows    int64
	)
	for {
		w := &target.Work{Records: page, Transformed: transformed}
		if len(stops) > 0 {
			answer, err := j.snap.Answer(ctx, stops[len(stops)-1], 1)
			if err != nil {
				return err
			}
			w = &target.Work{Records: answer.Rows}
		}
		cut := false
		err := j.apply(ctx, w, func(ctx context.Context, missing []schema.RowKey, limit int) (mend.Answer, error) {
			if !bounded {
				return j.ask(ctx, missing, limit)
			}
			if cut {
				return mend.Answer{}, &tooDeep{missing}
			}
			answer, err := j.ask(ctx, missing, stride)
			cut = len(answer.Rows) > stride
			return answer, err
		})
		deep, climb := errors.AsType[*tooDeep](err)
		switch {
		case climb:
			if !counted {
				counted = true
				if rows, err = j.countAll(ctx); err != nil {
					return err
				}
			}
			// Having passed more rows than there are, it is going round a cycle.
			if stops = append(stops, deep.frontier); int64(len(stops))*stride > rows {
				stops, bounded = nil, false
			}
		case err != nil || len(stops) == 0:
			return err
		default:
			// Each climb uses up some of the allowance, in case its rows were skipped.
			stops = stops[:len(stops)-1]
			rows -= stride / 2
		}
	}
}

func (j *Job) countAll(ctx context.Context) (rows int64, err error) {
	for _, t := range j.snap.Offered {
		n, err := j.snap.Tx.CountRows(ctx, t)
		if err != nil {
			return 0, err
		}
		rows += n
	}
	return rows, nil
}

func (j *Job) apply(ctx context.Context, w *target.Work, ask target.Asker) error {
	w.Origin, w.Complete, w.Versioned, w.Loading = j.Source.Name(), true, j.Ledger != nil, true
	out, err := j.Target.Apply(ctx, store.Scope{}, w, target.Handler{Ask: ask, Resolve: j.Handler.Resolve})
	j.Outcome.Add(out)
	return err
}

// ask answers from the snapshot, and turns to the caller's handler for the rest.
func (j *Job) ask(ctx context.Context, missing []schema.RowKey, limit int) (mend.Answer, error) {
	if j.snap == nil {
		return j.Source.Answer(ctx, missing, limit)
	}
	a, err := j.snap.Answer(ctx, missing, limit)
	if err != nil || j.Handler.Ask == nil || len(a.Absent)+len(a.Withheld) == 0 {
		return a, err
	}
	more, err := j.Handler.Ask(j.snap.Lend(ctx), slices.Concat(a.Absent, a.Withheld), limit)
	more.Rows = append(more.Rows, a.Rows...)
	return more, err
}
