// Package rowlog is the log of the engines whose triggers cannot tell when, or
// in what order, their transactions commit. It implements the reading half of
// [dialect.Log]; the dialect makes the tables and the triggers.
//
// A trigger adds a row to replicate_log with a rising id and no seal. Sealing
// gives all the rows that a snapshot sees one position, so a batch ends only where
// the log did at some seal. The columns, whose names are not quoted, are:
//
//	id                a 64-bit key, drawn while the changed row is locked
//	seal              NULL or a position; indexed, together with id
//	layout            the id of a [Layout]
//	op                a [dialect.Op]
//	origin            NULL, or ">" and the source of a replicated write
//	written_at        milliseconds since 1970
//	old_row, new_row  binary; see [Parse]
//	visit, cause      0 and NULL, except as cascade.go describes
//
// The table replicate_layouts has an integer id, and the texts table_name,
// labels and shape.
package rowlog

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/sqltext"
)

// A Log reads and prunes replicate_log. It is empty, so that a dialect can embed it
// and keep its zero value.
type Log[E interface{ Style() Style }] struct{}

func (Log[E]) style() Style {
	var engine E
	return engine.Style()
}

// A Style is the SQL of an engine's log. Its placeholder must be "?".
type Style struct {
	dialect.Syntax
	// Update and Delete start the statements that write to the log by id. They must
	// touch no other row, lest they wait for one that is not committed.
	Update, Delete string
	// BySeal follows the log's name where a query must start within the index on seal
	// and id, and not at the first row with that seal.
	BySeal string
	// NamesSeal reports that the index on seal gives an order only if ORDER BY names it.
	NamesSeal bool
	// Short, if not nil, gives an image in a form that is faster to read, or NULL.
	Short func(image string) string
}

// mostIDs keeps a list of ids within what every engine takes.
const mostIDs = 1000

type entryID struct{ ID, WrittenAt int64 }

// pages calls visit with the committed rows that have one seal, or none if it is 0.
func (l Style) pages(ctx context.Context, q dialect.Querier, seal int64, also string, visit func([]entryID) error) error {
	condition := "seal IS NULL"
	if seal > 0 {
		condition = "seal = " + strconv.FormatInt(seal, 10)
	}
	for after := int64(math.MinInt64); ; {
		page, err := sqltext.Select[entryID](ctx, q, `SELECT id AS "id", written_at AS "writtenat" FROM replicate_log`+l.BySeal+" WHERE "+
			condition+also+" AND id > ?"+l.first(mostIDs), after)
		if err == nil && len(page) > 0 {
			after, err = page[len(page)-1].ID, visit(page)
		}
		if err != nil || len(page) < mostIDs {
			return err
		}
	}
}

// first ends a query for the first n rows that have one seal.
func (l Style) first(n int) string {
	return " ORDER BY " + sqltext.If(l.NamesSeal, "seal, ") + "id" + l.Limit(n)
}

func list(ids []int64) string {
	return "(" + dialect.Join(ids, ",", func(_ int, id int64) string { return strconv.FormatInt(id, 10) }) + ")"
}

func ids(page []entryID) []int64 {
	all := make([]int64, len(page))
	for i, e := range page {
		all[i] = e.ID
	}
	return all
}

// Fresh implements [dialect.Log].
func (log Log[E]) Fresh(ctx context.Context, q dialect.Querier, _ int64) (bool, error) {
	return sqltext.Get[bool](ctx, q, "SELECT count(*) FROM (SELECT id FROM replicate_log WHERE seal IS NULL"+log.style().Limit(1)+") x")
}

// Seal implements [dialect.Log]. The transaction must read from one snapshot.
func (log Log[E]) Seal(ctx context.Context, tx dialect.Querier, head int64) error {
	l := log.style()
	n, err := sqltext.Get[int64](ctx, tx, "SELECT count(*) FROM replicate_log WHERE seal IS NULL")
	if err != nil || n == 0 {
		return err
	}
	var writtenAt int64
	err = l.pages(ctx, tx, 0, "", func(page []entryID) error {
		writtenAt = cmp.Or(writtenAt, page[0].WrittenAt)
		return sqltext.Exec(ctx, tx, fmt.Sprintf("%s SET seal = %d WHERE id IN %s", l.Update, head+n, list(ids(page))))
	})
	if err == nil {
		_, err = tx.ExecContext(ctx, "INSERT INTO "+l.Quote("replicate_commits")+" VALUES (?, 0, ?)", head+n, writtenAt)
	}
	return err
}

// Mark implements [dialect.Log]. A ticket is an entry's id.
func (log Log[E]) Mark(ctx context.Context, q dialect.Querier, head int64) (dialect.Mark, error) {
	m := dialect.Mark{Position: head}
	err := log.style().pages(ctx, q, 0, " AND visit = 0", func(page []entryID) error {
		m.Tickets = append(m.Tickets, ids(page)...)
		return nil
	})
	return m, err
}

// seals returns the positions in (from, to].
func (l Style) seals(ctx context.Context, q dialect.Querier, from, to int64) ([]struct{ Position int64 }, error) {
	position := l.Quote("position")
	return sqltext.Select[struct{ Position int64 }](ctx, q,
		fmt.Sprintf("SELECT %s FROM %s WHERE %[1]s > ? AND %[1]s <= ? ORDER BY %[1]s", position, l.Quote("replicate_commits")), from, to)
}

// Prune implements [dialect.Log].
func (log Log[E]) Prune(ctx context.Context, tx dialect.Querier, position int64) error {
	l := log.style()
	seals, err := l.seals(ctx, tx, 0, position)
	for _, seal := range seals {
		if err == nil {
			err = l.pages(ctx, tx, seal.Position, "", func(page []entryID) error {
				return sqltext.Exec(ctx, tx, l.Delete+" WHERE id IN "+list(ids(page)))
			})
		}
	}
	return err
}
