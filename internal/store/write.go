package store

import (
	"cmp"
	"context"
	"iter"
	"math/bits"
	"slices"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/sqltext"
)

const (
	// Where each value is a parameter, a statement takes a power of two of rows,
	// so that few statements are prepared. Lookups take more, since one may have
	// to scan its table.
	writeRows, lookupRows   = 128, 2048
	copyFrom, copyFromBytes = 64, 256 << 10
	statementBytes          = 8 << 20
)

// chunks cuts rows into statements, and yields each with its offset.
func (tx *Tx) chunks(rows [][]any, most int) iter.Seq2[int, [][]any] {
	return func(yield func(int, [][]any) bool) {
		for start := 0; start < len(rows); {
			limit := len(rows) - start
			if tx.Traits.MaxParams > 0 {
				limit = min(limit, most, max(1, tx.Traits.MaxParams/max(1, len(rows[0]))))
			}
			n := 0
			for size := 0; n < limit && size < statementBytes; n++ {
				size += Size(rows[start+n])
			}
			if tx.Traits.MaxParams > 0 {
				n = 1 << (bits.Len(uint(n)) - 1)
			}
			if !yield(start, rows[start:start+n]) {
				return
			}
			start += n
		}
	}
}

// Size estimates the bytes that a row takes.
func Size(row []any) int {
	size := 24 * len(row)
	for _, v := range row {
		switch x := v.(type) {
		case string:
			size += len(x)
		case []byte:
			size += len(x)
		}
	}
	return size
}

// Write makes a write and returns the number of rows written. Several writes go into
// one statement, which counts only the rows updated.
func (tx *Tx) Write(ctx context.Context, writes ...dialect.Write) (written int, err error) {
	if len(writes) > 1 {
		err = sqltext.Scan(ctx, tx, tx.Dialect.Write(writes...), &written)
		return written, err
	}
	w, most := writes[0], cmp.Or(tx.Traits.MaxRows.Write, writeRows)
	if copier, ok := tx.Dialect.(dialect.Copier); ok && len(w.Rows[0]) > 0 && tx.conn != nil && (len(w.Rows) >= copyFrom || Size(w.Rows[0])*len(w.Rows) >= copyFromBytes) {
		if err := tx.wait(); err != nil {
			return 0, err
		}
		if written, copied, err := copier.Copy(ctx, tx.conn, w); copied || err != nil {
			return written, err
		}
	}
	if w.Copies > 0 {
		most = cmp.Or(tx.Traits.MaxRows.Copies, lookupRows)
	}
	for _, w.Rows = range tx.chunks(w.Rows, most) {
		n, err := tx.write(ctx, w)
		if written += int(n); err != nil {
			return written, err
		}
	}
	return written, nil
}

// write makes one statement's writes. If a greedy one removes too much, it takes
// that back and writes each half of the rows.
func (tx *Tx) write(ctx context.Context, w dialect.Write) (written int64, err error) {
	s := tx.Dialect.Write(w)
	if !s.Greedy {
		return tx.count(ctx, s)
	}
	// Not tx.Savepoint, which would keep a deadlock from being retried.
	const savepoint = "SAVEPOINT " + dialect.Prefix + "copies"
	if err := sqltext.Exec(ctx, tx, savepoint); err != nil {
		return 0, err
	}
	if n, err := tx.count(ctx, s); err != nil || n == int64(len(w.Rows)*w.Copies) {
		return n, err
	}
	if err := sqltext.Exec(ctx, tx, "ROLLBACK TO "+savepoint); err != nil {
		return 0, err
	}
	for _, w.Rows = range slices.Collect(slices.Chunk(w.Rows, (len(w.Rows)+1)/2)) {
		n, err := tx.write(ctx, w)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// count runs a write, and returns the number of rows written.
func (tx *Tx) count(ctx context.Context, s dialect.Statement) (int64, error) {
	if s.Counted {
		return sqltext.Get[int64](ctx, tx, s.SQL, s.Args...)
	}
	result, err := tx.ExecContext(ctx, s.SQL, s.Args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// Pipe is [dialect.Piper.Pipe], for transactions on the same engine.
func (tx *Tx) Pipe(ctx context.Context, source *Tx, from, to dialect.PipeEnd, progress func(int64)) (rows int64, piped bool, err error) {
	piper, ok := tx.Dialect.(dialect.Piper)
	if from.Conn, to.Conn = source.conn, tx.conn; !ok || from.Conn == nil || to.Conn == nil {
		return 0, false, nil
	}
	if err := source.BeginReads(ctx); err != nil {
		return 0, false, err
	}
	return piper.Pipe(ctx, from, to, progress)
}
