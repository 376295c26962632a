package bench

import (
	"context"
	"database/sql"
	"fmt"
	"hash/maphash"
	"iter"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/internal/testdb"
)

// A site is a database to measure in. Its methods end the benchmark on an error.
type site struct {
	*testing.B
	*engine
	db          *sql.DB
	driver, dsn string
}

func (e *engine) open(b *testing.B) *site {
	driver, dsn := e.create(b)
	return &site{b, e, testdb.Open(b, driver, dsn), driver, dsn}
}

func (s *site) exec(script string) *site {
	s.Helper()
	for statement := range strings.SplitSeq(script, ";\n") {
		_, err := s.db.Exec(statement)
		check(s.B, err)
	}
	return s
}

func (s *site) define(schema string) *site { return s.exec(s.types.Replace(schema)) }

func (s *site) analyzed(tables ...string) *site {
	if s.analyze != "" {
		for _, t := range tables {
			s.exec(fmt.Sprintf(s.analyze, t))
		}
	}
	return s
}

// takeOver gives a SQLite site an empty cache of the default size, and the other site
// none. The driver's connections share their pages, so either would use the other's.
func (s *site) takeOver(other *site) {
	if s.engine == onSQLite {
		other.exec("PRAGMA cache_size = 0")
		s.exec("PRAGMA cache_size = -2000;\nPRAGMA shrink_memory")
	}
}

// bind rewrites ? placeholders for the engine.
func (e *engine) bind(query string) string {
	for n := 1; e.numbered && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", "$"+strconv.Itoa(n), 1)
	}
	return query
}

func (s *site) number(query string) (n int) {
	s.Helper()
	check(s.B, s.db.QueryRow(query).Scan(&n))
	return n
}

// await polls until a query counts a row.
func (s *site) await(query string, every time.Duration) {
	s.Helper()
	for deadline := time.Now().Add(10 * time.Minute); s.number(query) == 0; time.Sleep(every) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting for %s", query)
		}
	}
}

func (s *site) inTransaction(work func(*sql.Tx)) {
	tx, err := s.db.Begin()
	check(s.B, err)
	work(tx)
	check(s.B, tx.Commit())
}

func (s *site) applier(cfg replicate.ApplierConfig) *replicate.Applier {
	a, err := replicate.NewApplier(s.Context(), s.db, s.dialect, cfg)
	check(s.B, err)
	return a
}

func (s *site) source() *replicate.Source {
	src, err := replicate.NewSource(s.Context(), s.db, s.dialect, replicate.SourceConfig{})
	check(s.B, err)
	return src
}

// captured installs capture.
func (s *site) captured() *replicate.Source {
	src := s.source()
	check(s.B, src.Install(s.Context()))
	return src
}

// load copies a source here, and returns the applier that can go on from it.
func (s *site) load(src *replicate.Source) *replicate.Applier {
	a := s.applier(replicate.ApplierConfig{})
	_, err := replicate.Load(s.Context(), src, a, replicate.LoadConfig{})
	check(s.B, err)
	return a
}

// apply has a context that cannot end, as the peers' calls do.
func (s *site) apply(a *replicate.Applier, batches iter.Seq[[]replicate.Change]) {
	for changes := range batches {
		_, err := a.Apply(context.Background(), replicate.Batch{Changes: changes})
		check(s.B, err)
	}
}

// fillSize is the size of the batches that set a benchmark up.
const fillSize = 20_000

func (s *site) fill(changes []replicate.Change) *site {
	s.apply(s.applier(replicate.ApplierConfig{}), slices.Chunk(changes, fillSize))
	return s
}

// A digest stands for a table's rows, in any order and on any engine.
type digest struct {
	Rows int
	Sum  uint64
}

var seed = maphash.MakeSeed()

// digest reads a table with plain SQL, so that the library is not its own judge.
func (s *site) digest(table string) (d digest) {
	rows, err := s.db.Query("SELECT * FROM " + table)
	check(s.B, err)
	defer rows.Close()
	columns, err := rows.Columns()
	check(s.B, err)
	values, pointers := make([]any, len(columns)), make([]any, len(columns))
	for i := range values {
		pointers[i] = &values[i]
	}
	var text []byte
	for ; rows.Next(); d.Rows++ {
		check(s.B, rows.Scan(pointers...))
		text = text[:0]
		for _, v := range values {
			text = append(appendValue(text, v), 0)
		}
		d.Sum += maphash.Bytes(seed, text)
	}
	check(s.B, rows.Err())
	return d
}

// appendValue spells a value alike, whichever type a driver chose for it.
func appendValue(text []byte, v any) []byte {
	switch v := v.(type) {
	case time.Time:
		return v.UTC().AppendFormat(text, time.DateTime)
	case []byte:
		return appendValue(text, string(v))
	case string:
		if whole, fraction, ok := strings.Cut(v, "."); ok {
			v = strings.TrimSuffix(whole+"."+strings.TrimRight(fraction, "0"), ".")
		}
		return append(text, v...)
	}
	return fmt.Append(text, v)
}

// requireSame ends the benchmark unless the others hold this site's rows.
func (s *site) requireSame(tables []string, others ...*site) {
	s.Helper()
	for _, table := range tables {
		want := s.digest(table)
		for i, other := range others {
			if diff := cmp.Diff(want, other.digest(table)); diff != "" {
				s.Fatalf("table %s differs on side %d:\n%s", table, i+1, diff)
			}
		}
	}
}
