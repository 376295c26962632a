package dialecttest

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/replicate/replicate"
)

type (
	row     = replicate.Row
	changes = []replicate.Change
)

func ins(table string, now row) replicate.Change {
	return replicate.Change{Table: table, Op: replicate.Insert, New: now}
}

func upd(table string, old, now row) replicate.Change {
	return replicate.Change{Table: table, Op: replicate.Update, Old: old, New: now}
}

func del(table string, old row) replicate.Change {
	return replicate.Change{Table: table, Op: replicate.Delete, Old: old}
}

func id(n int) row { return row{"id": n} }

// A test is one case on one engine.
type test struct {
	*testing.T
	*Engine
	source *Engine
}

// from returns the test as it runs on the source's engine.
func (t *test) from() *test { return &test{T: t.T, Engine: t.source, source: t.source} }

func (t *test) check(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *test, what string, want, got T) {
	t.Helper()
	if diff := gocmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// fails requires an error that holds each of the parts, in any letter case.
func (t *test) fails(err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error; want one that names %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(strings.ToLower(err.Error()), strings.ToLower(part)) {
			t.Fatalf("error %q does not name %q", err, part)
		}
	}
}

func (t *test) conflict(err error, kind replicate.ConflictKind, parts ...string) *replicate.Conflict {
	t.Helper()
	c, ok := errors.AsType[*replicate.Conflict](err)
	if !ok || c.Kind != kind {
		t.Fatalf("got %v; want a conflict of kind %q", err, kind)
	}
	t.fails(err, parts...)
	return c
}

// needs passes over a case that is about something the engine does not have.
func (t *test) needs(feature bool) {
	if !feature {
		t.Skip("the engine does not have this feature")
	}
}

// sub runs a variant of the case.
func (t *test) sub(name string, run func(*test)) {
	t.Run(name, func(inner *testing.T) { run(&test{T: inner, Engine: t.Engine, source: t.source}) })
}

// A database is a set of tables under test.
type database struct {
	*test
	db *sql.DB
}

// open returns a database with tables in the notation that define reads.
func (t *test) open(tables ...string) *database {
	t.Helper()
	return (&database{t, t.Open(t)}).define(tables...)
}

func (t *test) enforcing(tables ...string) *database {
	t.Helper()
	return (&database{t, t.Enforcing(t)}).define(tables...)
}

var (
	reference = regexp.MustCompile(`^(.*?) *-> *(\w+)(\(.*?\))?(.*)$`)
	typeName  = regexp.MustCompile(`^(serial|blob|text|double|timestamp|varchar|char|numeric|date|bigint|smallint|boolean)\b`)
	lineBreak = regexp.MustCompile(`\s+`)
)

// define makes tables such as "bin(id; zone_id not null -> zone on delete cascade)".
// A column is an integer unless it has a type, and "id" is the primary key. An
// item that is not a column is a constraint: "unique (a, b)", "(a, b) -> t(x, y)".
func (d *database) define(tables ...string) *database {
	d.Helper()
	var later []string
	for _, table := range tables {
		name, body, _ := strings.Cut(lineBreak.ReplaceAllString(table, " "), "(")
		var columns, constraints []string
		for item := range strings.SplitSeq(strings.TrimSuffix(body, ")"), "; ") {
			if m := reference.FindStringSubmatch(item); m != nil {
				from := m[1]
				if item = m[1]; !strings.HasPrefix(from, "(") {
					from = "(" + strings.Fields(from)[0] + ")"
				}
				key := "FOREIGN KEY " + from + " REFERENCES " + m[2] + cmp.Or(m[3], "(id)") + m[4]
				if d.InlineKeys {
					constraints = append(constraints, key)
				} else {
					later = append(later, "ALTER TABLE "+name+" ADD "+key)
				}
			}
			switch first, rest, _ := strings.Cut(item, " "); {
			case strings.HasPrefix(item, "("):
			case slices.Contains([]string{"primary", "unique", "check"}, first):
				constraints = append(constraints, item)
			default:
				columns = append(columns, d.column(first, rest, first == "id" && !strings.Contains(body, "primary key")))
			}
		}
		d.exec("CREATE TABLE " + name + " (" + strings.Join(append(columns, constraints...), ", ") + ")")
	}
	return d.exec(later...)
}

func (d *database) column(name, definition string, key bool) string {
	switch kind := typeName.FindString(definition); {
	case strings.HasPrefix(definition, "as "):
		return name + " " + d.Computed(definition[3:])
	case kind == "serial":
		return name + " " + d.Types[kind]
	case kind == "":
		definition = "integer " + definition
	default:
		definition = cmp.Or(d.Types[kind], kind) + definition[len(kind):]
	}
	if now := d.Types["current_timestamp"]; now != "" {
		definition = strings.Replace(definition, "current_timestamp", now, 1)
	}
	if key {
		definition += " NOT NULL PRIMARY KEY"
	}
	return name + " " + definition
}

func (d *database) exec(statements ...string) *database {
	d.Helper()
	for _, statement := range statements {
		if strings.HasPrefix(statement, "DROP ") || strings.Contains(statement, " ADD FOREIGN KEY ") {
			d.disconnect()
		}
		if _, err := d.db.ExecContext(d.Context(), statement); err != nil {
			d.Fatalf("%s: %v", statement, err)
		}
	}
	return d
}

// disconnect closes the idle connections, where they hold locks.
func (d *database) disconnect() {
	if d.Dialect.Traits().Lingers {
		d.db.SetMaxIdleConns(0)
		d.db.SetMaxIdleConns(2)
	}
}

// insert adds rows, each given as SQL literals.
func (d *database) insert(table string, rows ...string) *database {
	d.Helper()
	for _, values := range rows {
		d.exec("INSERT INTO " + table + " VALUES (" + values + ")")
	}
	return d
}

// fill adds many rows through an applier, for cases that are about something else.
func (d *database) fill(n int, change func(i int) replicate.Change) *database {
	d.Helper()
	d.apply(repeat(n, change)...)
	return d
}

func repeat(n int, change func(i int) replicate.Change) (all changes) {
	for i := 1; i <= n; i++ {
		all = append(all, change(i))
	}
	return all
}

// query returns the rows of a table or a query, sorted, with spaces between values.
// large is a number of changes that takes every path for large batches.
const large = 600

// padding makes a batch large, with the nth set of rows for the table pad(id).
func padding(n int) changes {
	return repeat(large, func(i int) replicate.Change { return ins("pad", id(n*large+i)) })
}

func (d *database) query(query string) (lines []string) {
	d.Helper()
	for _, values := range d.values(query) {
		lines = append(lines, show(values))
	}
	slices.Sort(lines)
	return lines
}

func show(values []any) string {
	words := make([]string, len(values))
	for i, v := range values {
		if b, ok := v.([]byte); ok {
			v = string(b)
		}
		if words[i] = "NULL"; v != nil {
			words[i] = fmt.Sprint(v)
		}
	}
	return strings.Join(words, " ")
}

func (d *database) values(query string) (all [][]any) {
	d.Helper()
	if !strings.Contains(query, " ") {
		query = "SELECT * FROM " + query
	}
	rows, err := d.db.QueryContext(d.Context(), query)
	d.check(err)
	defer func() { d.check(errors.Join(rows.Err(), rows.Close())) }()
	columns, err := rows.Columns()
	d.check(err)
	for rows.Next() {
		values, into := make([]any, len(columns)), make([]any, len(columns))
		for i := range values {
			into[i] = &values[i]
		}
		d.check(rows.Scan(into...))
		all = append(all, values)
	}
	return all
}

func (d *database) want(query string, rows ...string) *database {
	d.Helper()
	equal(d.test, query, slices.Sorted(slices.Values(rows)), d.query(query))
	return d
}

func (d *database) count(table string, n int) *database {
	d.Helper()
	return d.want("SELECT count(*) FROM "+table, fmt.Sprint(n))
}

// same requires the tables to hold what they hold in other.
func (d *database) same(other *database, tables ...string) {
	d.Helper()
	for _, table := range tables {
		d.want(table, other.query(table)...)
	}
}

func (d *database) applier(cfg replicate.ApplierConfig) *replicate.Applier {
	d.Helper()
	a, err := replicate.NewApplier(d.Context(), d.db, d.Dialect, cfg)
	d.check(err)
	return a
}

func (d *database) source(cfg replicate.SourceConfig) *replicate.Source {
	d.Helper()
	s, err := replicate.NewSource(d.Context(), d.db, d.Dialect, cfg)
	d.check(err)
	return s
}

func (d *database) graph() *replicate.Graph {
	d.Helper()
	g, err := replicate.Inspect(d.Context(), d.db, d.Dialect)
	d.check(err)
	return g
}

// healer returns an applier that heals from src and rules as resolution says.
func (d *database) healer(src *database, resolution replicate.Resolution) *replicate.Applier {
	d.Helper()
	h := replicate.ConflictHandler{Resolve: func(context.Context, *replicate.Conflict) replicate.Resolution { return resolution }}
	if src != nil {
		h.RequestMissing = src.source(replicate.SourceConfig{}).Answer
	}
	return d.applier(replicate.ApplierConfig{Conflicts: h})
}

func (d *database) try(all ...replicate.Change) error {
	d.Helper()
	_, err := d.applier(replicate.ApplierConfig{}).Apply(d.Context(), replicate.Batch{Changes: all})
	return err
}

func (d *database) apply(all ...replicate.Change) *database {
	d.Helper()
	d.check(d.try(all...))
	return d
}

func (d *database) applyComplete(all ...replicate.Change) *database {
	d.Helper()
	d.run(d.applier(replicate.ApplierConfig{}), replicate.Batch{Complete: true, Changes: all})
	return d
}

func (t *test) run(a *replicate.Applier, b replicate.Batch) replicate.Result {
	t.Helper()
	result, err := a.Apply(t.Context(), b)
	t.check(err)
	return result
}

func batch(all ...replicate.Change) replicate.Batch { return replicate.Batch{Changes: all} }

// lower hides that some engines store names in upper case.
func lower(names []string) []string {
	out := make([]string, len(names))
	for i, name := range names {
		out[i] = strings.ToLower(name)
	}
	return out
}
