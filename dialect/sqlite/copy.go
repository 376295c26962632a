package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"slices"

	"github.com/replicate/replicate/dialect"
)

// Copy implements [dialect.Copier]. It repeats a short statement, and binds the
// values itself. A long one would take as long to prepare as to run, since turning
// foreign keys off expires every statement.
func (d Dialect) Copy(ctx context.Context, conn *sql.Conn, w dialect.Write) (written int, copied bool, err error) {
	if w.Copies > 0 {
		return 0, false, nil
	}
	size := rowsAtOnce(&w)
	whole := len(w.Rows) / size * size
	var failure error // Raw would close conn on some errors, under its open transaction
	err = conn.Raw(func(c any) error {
		preparer, ok := c.(driver.ConnPrepareContext)
		if !ok {
			failure = errors.ErrUnsupported
			return nil
		}
		var rest int
		if written, failure = d.repeat(ctx, preparer, w, w.Rows[:whole], size); failure == nil {
			rest, failure = d.repeat(ctx, preparer, w, w.Rows[whole:], len(w.Rows)-whole)
		}
		written += rest
		return nil
	})
	if errors.Is(failure, errors.ErrUnsupported) {
		return 0, false, nil // a wrapper of the driver has hidden the method
	}
	return written, true, errors.Join(err, failure)
}

// rowsAtOnce returns the size of w's statements. One that inserts several row ids
// journals each page that it touches, in a file if they are more than fifteen.
func rowsAtOnce(w *dialect.Write) int {
	switch t := w.Table; {
	case w.Op != dialect.Insert:
		return 1
	case len(t.PrimaryKey) == 1 && len(t.Indexes) > 0:
		return 4
	}
	return max(1, min(32, maxParams/len(w.Set)))
}

// repeat writes rows with one statement that takes size of them at a time.
func (d Dialect) repeat(ctx context.Context, c driver.ConnPrepareContext, w dialect.Write, rows [][]any, size int) (written int, err error) {
	if len(rows) == 0 {
		return 0, nil
	}
	w.Rows = rows[:size]
	prepared, err := c.PrepareContext(ctx, d.Write(w).SQL)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, prepared.Close()) }()
	stmt, ok := prepared.(driver.StmtExecContext)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	// The driver starts a goroutine for each call that can be cancelled, and only the
	// first can have to wait for a lock.
	watched, unwatched := ctx, context.WithoutCancel(ctx)
	args := make([]driver.NamedValue, 0, size*len(rows[0]))
	for chunk := range slices.Chunk(rows, size) {
		args = args[:0]
		for _, row := range chunk {
			for _, values := range [...][]any{row[len(w.Key):], row[:len(w.Key)]} {
				for _, v := range values {
					args = append(args, driver.NamedValue{Ordinal: len(args) + 1, Value: v})
				}
			}
		}
		result, err := stmt.ExecContext(watched, args)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return 0, err
		}
		n, _ := result.RowsAffected() // the driver has counted them already
		written, watched = written+int(n), unwatched
	}
	return written, nil
}
