package bench

import (
	"context"
	"database/sql"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/replicate/replicate"
)

// A writer is a way to commit a batch with plain SQL.
type writer struct {
	name string
	at   func(*site) (commit func([]write))
}

var (
	pipelined = writer{"pgx pipelined batch", func(s *site) func([]write) {
		conn, err := pgx.Connect(s.Context(), s.dsn)
		check(s.B, err)
		s.Cleanup(func() { check(s.B, conn.Close(context.Background())) })
		bound := memo(s.bind)
		return func(writes []write) {
			var b pgx.Batch
			for _, w := range writes {
				b.Queue(bound(w.sql), w.args...)
			}
			check(s.B, conn.SendBatch(s.Context(), &b).Close())
		}
	}}

	execPerRow = writer{"tx.Exec per row", func(s *site) func([]write) {
		return func(writes []write) {
			s.inTransaction(func(tx *sql.Tx) {
				for _, w := range writes {
					_, err := tx.Exec(w.sql, w.args...)
					check(s.B, err)
				}
			})
		}
	}}

	preparedPerRow = writer{"prepared, row by row", func(s *site) func([]write) {
		prepared := memo(func(query string) *sql.Stmt {
			stmt, err := s.db.Prepare(s.bind(query))
			check(s.B, err)
			return stmt
		})
		lasts := !s.dialect.Traits().PreparesPerTransaction
		return func(writes []write) {
			for i := 0; lasts && i < len(writes); i++ {
				prepared(writes[i].sql) // inside the transaction it would take a second connection
			}
			s.inTransaction(func(tx *sql.Tx) {
				inTx := memo(func(query string) *sql.Stmt {
					if lasts {
						return tx.Stmt(prepared(query))
					}
					stmt, err := tx.Prepare(query)
					check(s.B, err)
					return stmt
				})
				for _, w := range writes {
					_, err := inTx(w.sql).Exec(w.args...)
					check(s.B, err)
				}
			})
		}
	}}
)

func memo[T any](f func(string) T) func(string) T {
	known := map[string]T{}
	return func(key string) T {
		v, ok := known[key]
		if !ok {
			v = f(key)
			known[key] = v
		}
		return v
	}
}

// A rival gets the same changes as the library. Each round's changes go to
// prepare, and only the job that it returns is timed.
type rival struct {
	name  string
	start func(at *site, batch int) (prepare func([]write) (job func()))
}

func (w writer) rival() rival { return rival{w.name, w.jobs} }

// jobs returns the maker of jobs that commit writes in batches of a size.
func (w writer) jobs(at *site, batch int) func([]write) func() {
	commit := w.at(at)
	return func(writes []write) func() {
		return func() {
			for chunk := range slices.Chunk(writes, batch) {
				commit(chunk)
			}
		}
	}
}

// An applyRow has a target for each workload.
type applyRow struct {
	engine                *engine
	name                  string
	shop, batch, perRound int
	rival                 rival
	insert, mixed         float64
}

func applyRows() []applyRow {
	rows := []applyRow{
		{onPostgres, "5k", fullShop, 5000, 25_000, pipelined.rival(), 3, 3},
		{onPostgres, "50k", fullShop, 50_000, 150_000, logical, 1.1, 2},
		{onPlain, "5k", fullShop, 5000, 25_000, pipelined.rival(), 1.5, 2},
		{onSQLite, "5k", fullShop, 5000, 25_000, execPerRow.rival(), 2, 2},
		{onMySQL, "5k", fullShop, 5000, 10_000, preparedPerRow.rival(), 4, 4},
		{onFirebird, "5k", smallShop, 5000, 5000, preparedPerRow.rival(), 4, 4},
	}
	for _, e := range engines {
		rows = append(rows, applyRow{e, "one", smallShop, 1, 150, preparedPerRow.rival(), 0.8, 0.8},
			applyRow{e, "ten", smallShop, 10, 700, preparedPerRow.rival(), 0.8, 0.8})
	}
	return rows
}

func compareApply(b *testing.B) {
	each(b, engines, func(b *testing.B, e *engine) {
		for _, row := range applyRows() {
			if row.engine == e {
				b.Run(row.name, func(b *testing.B) { eachWorkload(b, row.run) })
			}
		}
	})
}

func (row applyRow) run(b *testing.B, mixed bool) {
	c := contest{row.rival.name, row.insert, scaled(row.perRound), "changes", 3}
	if row.batch > 5000 {
		c.turns = 1
	}
	if mixed {
		c.target = row.mixed
	}
	shop := newShop(row.shop)
	ours, theirs := openShop(b, row.engine, row.shop), openShop(b, row.engine, row.shop)
	a, prepare := ours.applier(replicate.ApplierConfig{}), row.rival.start(theirs, row.batch)
	c.race(b, func() (func(), func()) {
		writes := shop.trade(c.size, mixed)
		changes := changesOf(writes)
		return func() { ours.apply(a, slices.Chunk(changes, row.batch)) }, prepare(writes)
	}, ours, theirs)
	ours.requireSame(shopTables, theirs)
}
