package postgres

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/sqltext"
)

// Pipe implements [dialect.Piper]. Only pgx has COPY TO.
func (d Dialect) Pipe(ctx context.Context, from, to dialect.PipeEnd, progress func(rows int64)) (rows int64, piped bool, err error) {
	if !copyable(to.Table, to.Columns) {
		return 0, false, nil
	}
	format := " (FORMAT binary"
	// The binary form of these may hold OIDs, or not exist.
	if slices.ContainsFunc(to.Columns, func(c *dialect.Column) bool { return c.Type.Kind == dialect.Array || c.Type.Kind == dialect.Other }) {
		format = " (FORMAT text"
	}
	var failure error // Raw must not see it, as in Copy
	err = from.Conn.Raw(func(source any) error {
		return to.Conn.Raw(func(target any) error {
			read, write := pgxCopy[io.Writer](source, "CopyTo"), pgxCopy[io.Reader](target, "CopyFrom")
			if piped = read != nil && write != nil; !piped {
				return nil
			}
			r, w := io.Pipe()
			written := make(chan error, 1)
			go func() {
				defer r.Close()
				// Frozen rows spare the scans that build the indexes their visibility checks.
				_, err := write(ctx, r, "COPY "+d.name(to.Table)+" ("+sqltext.Columns(d, to.Columns)+") FROM STDIN"+format+sqltext.If(to.Created, ", FREEZE")+")")
				written <- err
			}()
			var readErr error
			sink := &rowSink{to: bufio.NewWriterSize(w, 64<<10), progress: progress}
			// Deferred, so that the target's COPY ends even if progress panics.
			defer func() {
				_ = w.CloseWithError(errors.New("the source stopped")) // it keeps an earlier close
				failure = cmp.Or(readErr, <-written)
			}()
			rows, readErr = read(ctx, sink, "COPY (SELECT "+sqltext.Columns(d, from.Columns)+" FROM "+d.From(from.Table)+") TO STDOUT"+format+")")
			if readErr == nil && sink.to.Flush() == nil {
				_ = w.Close() // it never fails
			}
			return nil
		})
	})
	return rows, piped, errors.Join(err, failure)
}

// A rowSink takes COPY's messages, each of which is a row or the end.
type rowSink struct {
	to       *bufio.Writer
	rows     int64
	progress func(int64)
}

// Write leaves an error for the target to report. Given one, pgx would close the
// source's connection, and with it the snapshot.
func (s *rowSink) Write(message []byte) (int, error) {
	const every = 10_000
	if _, err := s.to.Write(message); err == nil && s.rows > 0 && s.rows%every == 0 {
		s.progress(s.rows)
	}
	s.rows++
	return len(message), nil
}
