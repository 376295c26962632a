package dialecttest

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/replicate/replicate"
)

// A distant is a Feed across a network that loses every third call, if flaky, and
// hands out the smallest batches.
type distant struct {
	*replicate.Source
	t     *test
	flaky bool
	calls atomic.Int64
}

func (d *distant) Read(ctx context.Context, consumer string, after int64, _ int) (replicate.Batch, error) {
	if d.flaky && d.calls.Add(1)%3 == 0 {
		return replicate.Batch{}, errors.New("503")
	}
	b, err := d.Source.Read(ctx, consumer, after, 1)
	return overJSON(d.t, b), err
}

// follow runs Follow until the function that it returns is called.
func (t *test) follow(s replicate.Feed, a *replicate.Applier, cfg replicate.FollowConfig) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- replicate.Follow(ctx, s, a, cfg) }()
	return func() {
		t.Helper()
		cancel()
		t.is(<-done, context.Canceled)
	}
}

// eventually waits for the tables to hold what they hold in other.
func (d *database) eventually(other *database, tables ...string) {
	d.Helper()
	deadline := time.Now().Add(time.Minute)
	for _, table := range tables {
		for fmt.Sprint(d.query(table)) != fmt.Sprint(other.query(table)) && time.Now().Before(deadline) {
			time.Sleep(10 * time.Millisecond)
		}
	}
	d.same(other, tables...)
}

// commit runs a statement, and lets the log be cut after it.
func (l *link) commit(statements ...string) {
	l.Helper()
	for _, statement := range statements {
		l.src.exec(statement)
		_, err := l.s.Status(l.Context())
		l.check(err)
	}
}

var syncCases = []testCase{
	{"changes are relayed, and never sent back", func(t *test) {
		tables := []string{"item(id; n)", "hit(n)"}
		a, b, c := t.open(tables...), t.open(tables...), t.open(tables...)
		ab, bc := t.link(a, b), t.link(b, c)
		t.read(bc.s, ab.s.Name(), 0, 0)
		a.insert("item", "1, 1").insert("hit", "1")
		b.insert("item", "2, 2").insert("hit", "2")
		for round, want := range [][]int{{2, 4}, {0, 0}} {
			equal(t, fmt.Sprint("applied in round ", round), want, []int{t.sync(ab.s, ab.a).Applied, t.sync(bc.s, bc.a).Applied})
		}
		equal(t, "changes for the sender", 2, len(t.read(bc.s, ab.s.Name(), 0, 0).Changes))
		for _, d := range []*database{b, c} {
			d.want("item", "1 1", "2 2").want("hit", "1", "2")
		}
	}},
	{"a transaction larger than a page commits whole", func(t *test) {
		n := max(26_000, t.size(60_000))
		tables := []string{"p(id; up -> p)", "c(id; p -> p on delete cascade)", "k(p -> p on update cascade)"}
		l := t.link(t.enforcing(tables...).exec("CREATE INDEX c_p ON c (p)"), t.open(append([]string{"c(id; p -> p; check (id <> 7))"}, tables[0], tables[2])...))
		all := repeat(n, func(int) replicate.Change { return ins("k", row{"p": 1}) })
		l.src.apply(append(all, ins("p", id(1)), ins("c", row{"id": 7, "p": 1}))...)
		_, err := replicate.Sync(t.Context(), l.s, l.a)
		t.conflict(err, replicate.Rejected, "c(id=7)")
		l.dst.want("p").count("k", 0)
		l.a = l.dst.healer(nil, replicate.Skip)
		equal(t, "applied", n+1, t.sync(l.s, l.a).Applied)
		l.src.exec("UPDATE p SET up = 1", "DELETE FROM c", "UPDATE p SET up = NULL", "UPDATE p SET id = 2")
		t.sync(l.s, l.a)
		l.dst.want("p", "2 NULL").want("SELECT p, count(*) FROM k GROUP BY p", fmt.Sprint("2 ", n))
	}},
	{"Sync reads ahead past a conflict, and acknowledges only what it commits", func(t *test) {
		tables := []string{"zone(id; name unique)", "bin(id; zone_id -> zone)"}
		l := t.link(t.open(tables...).insert("zone", "3, 30", "4, 40"), t.open(tables...))
		l.dst.exec("DELETE FROM zone WHERE id = 3")
		l.commit("INSERT INTO bin VALUES (1, 3)", "DELETE FROM zone WHERE id = 4", "UPDATE zone SET name = 40")
		t.sync(&distant{Source: l.s, t: t}, l.a)
		l.dst.same(l.src, "zone", "bin")

		l.dst.insert("zone", "9, 90")
		l.commit("INSERT INTO zone VALUES (5, 50)", "INSERT INTO zone VALUES (6, 90)", "INSERT INTO zone VALUES (7, 70)")
		_, err := replicate.Sync(t.Context(), &distant{Source: l.s, t: t}, l.a)
		t.conflict(err, replicate.UniqueViolation, "zone(id=9)")
		equal(t, "changes left", 2, len(t.read(l.s, t.name(l.a), t.position(l.a, l.s.Name()), 0).Changes))
		t.conflict(replicate.Follow(t.Context(), l.s, l.a, replicate.FollowConfig{}), replicate.UniqueViolation)
	}},
	{"Follow reports batches, and outlasts a feed's failures", func(t *test) {
		l := t.link(t.open("hit(n)"), t.open())
		var applied atomic.Int64
		stop := t.follow(&distant{Source: l.s, t: t, flaky: true}, l.a, replicate.FollowConfig{
			Interval: 5 * time.Millisecond, OnBatch: func(r replicate.Result, _ int64) { applied.Add(int64(r.Applied)) },
		})
		for i := range 5 {
			l.dst.eventually(l.src.insert("hit", fmt.Sprint(i)), "hit")
		}
		stop()
		equal(t, "applied", 5, applied.Load())
	}},
	{"two followers apply each change once", func(t *test) {
		l := t.link(t.open("hit(n)"), t.open())
		first, second := t.follow(l.s, l.a, replicate.FollowConfig{}), t.follow(l.src.source(replicate.SourceConfig{}), l.dst.applier(replicate.ApplierConfig{}), replicate.FollowConfig{})
		for i := range 100 {
			l.src.insert("hit", fmt.Sprint(i))
			time.Sleep(time.Millisecond)
		}
		l.dst.eventually(l.src, "hit")
		first()
		second()
		l.dst.count("hit", 100)
	}},
	{"a resumed load skips finished tables, and misses no change", func(t *test) {
		tables := []string{"a(id; n)", "b(a -> a)", "c(id; a -> a)"}
		src, d := t.open(tables...).insert("a", "1, 1", "2, 2").insert("b", "1", "2").insert("c", "1, 1"), t.open()
		src.db.SetMaxOpenConns(1)
		d.db.SetMaxOpenConns(1)
		s, a := src.captured(replicate.SourceConfig{}), d.applier(replicate.ApplierConfig{})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := replicate.Load(ctx, s, a, replicate.LoadConfig{Progress: func(p replicate.Progress) {
			if p.Done == 5 {
				cancel()
			}
		}})
		t.is(err, context.Canceled)
		_, err = replicate.Sync(t.Context(), s, a)
		t.is(err, replicate.ErrReload)
		src.exec("DELETE FROM b WHERE a = 2", "DELETE FROM a WHERE id = 2").insert("a", "3, 3").insert("b", "1").insert("c", "2, 3")
		d.exec("UPDATE a SET n = 9 WHERE id = 1") // stays, since the table is not read again
		if created := t.loadWith(s, a).Created; t.Dialect.Traits().TransactionalDDL {
			equal(t, "created", []string{"c"}, lower(created))
		}
		t.sync(s, a)
		d.want("a", "1 9", "3 3").same(src, "b", "c")
		src.exec("DELETE FROM b")
		t.loadWith(s, a)
		d.same(src, "a", "b", "c")
	}},
}

func (l *link) stopsUntilInstalled() {
	l.Helper()
	_, err := replicate.Sync(l.Context(), l.s, l.a)
	l.is(err, replicate.ErrSchemaChanged)
	l.fails(err, "Install")
	l.check(l.s.Install(l.Context()))
}

var migrationCases = []testCase{
	{"an added column is never dropped quietly", func(t *test) {
		tables := []string{"item(id; a)", "hit(a)"}
		l := t.link(t.open(tables...).insert("item", "1, 1", "2, 2").insert("hit", "1", "1"), t.open(tables...))
		l.src.insert("item", "3, 3")
		for _, d := range []*database{l.dst, l.src} {
			d.exec("ALTER TABLE item ADD d integer", "ALTER TABLE hit ADD d integer")
		}
		l.src.exec("UPDATE item SET d = 7 WHERE id = 1").insert("item", "4, 4, 4").insert("hit", "2, 2")
		l.stopsUntilInstalled()
		l.after([]string{"item", "hit"})
		l.after([]string{"item", "hit"}, "UPDATE item SET d = 8", "DELETE FROM hit WHERE d = 2")
	}},
	{"queued values keep their meaning when columns are dropped and renamed", func(t *test) {
		l := t.link(t.open("item(id; a; b)"), t.open("item(id; a; b)"))
		l.src.insert("item", "1, 10, 20")
		migration := []string{"ALTER TABLE item DROP a", t.RenameColumn("item", "b", "c"), "ALTER TABLE item ADD d integer"}
		l.dst.exec(migration...)
		t.check(l.s.Migrate(t.Context(), migration...))
		l.after([]string{"item"}, "INSERT INTO item VALUES (2, 21, 31)")
		l.dst.want("item", "1 20 NULL", "2 21 31")
	}},
	{"a key column can be renamed", func(t *test) {
		t.needs(!t.FixedKeyNames)
		l := t.link(t.open("item(id; n)").insert("item", "1, 1"), t.open("item(id; n)"))
		l.src.exec("UPDATE item SET n = 2")
		rename := t.RenameColumn("item", "id", "code")
		if l.dst.exec(rename); !t.RenamesColumns {
			t.check(l.s.Migrate(t.Context(), rename))
			l.after([]string{"item"}, "UPDATE item SET code = 5")
			return
		}
		l.src.exec(rename, "UPDATE item SET code = 5")
		l.stopsUntilInstalled()
		l.after([]string{"item"})
	}},
	{"a table can be added, renamed and dropped", func(t *test) {
		l := t.link(t.open("item(id)", "old(id)"), t.open())
		l.src.define("fresh(id)").insert("fresh", "1")
		l.dst.define("fresh(id)")
		l.stopsUntilInstalled()
		l.after([]string{"fresh"}, "INSERT INTO fresh VALUES (2)")

		l.src.insert("old", "1").exec("DROP TABLE old")
		l.stopsUntilInstalled()
		l.after([]string{"item"}, "INSERT INTO item VALUES (1)")
		if !t.Renames {
			return
		}
		l.src.insert("item", "2")
		for _, d := range []*database{l.dst, l.src} {
			d.exec("ALTER TABLE item RENAME TO thing")
		}
		l.src.insert("thing", "3")
		l.stopsUntilInstalled()
		l.after([]string{"thing"})
	}},
	{"a new table can take an old one's name", func(t *test) {
		t.needs(t.Renames && t.Dialect.Traits().TransactionalDDL)
		for _, columns := range []string{"id integer PRIMARY KEY", "n integer"} {
			l := t.link(t.open("item(id)").insert("item", "1"), t.open())
			migration := []string{"ALTER TABLE item RENAME TO thing", "CREATE TABLE item (" + columns + ")"}
			l.dst.exec(migration...)
			t.check(l.s.Migrate(t.Context(), append(migration, "INSERT INTO item VALUES (7)")...))
			l.after([]string{"item", "thing"}, "INSERT INTO item VALUES (8)")
			l.dst.want("item", "7", "8")
		}
	}},
	{"a table that has lost its triggers calls for a reload", func(t *test) {
		l := t.link(t.open("item(id)").insert("item", "1"), t.open())
		l.src.exec("DROP TABLE item").define("item(id)").insert("item", "2")
		l.stopsUntilInstalled()
		_, err := replicate.Sync(t.Context(), l.s, l.a)
		t.is(err, replicate.ErrReload)
		t.verify(l.s, l.a, true)
		l.after([]string{"item"}, "INSERT INTO item VALUES (3)")
	}},
	{"a target that was not migrated stops the sync, and loses nothing", func(t *test) {
		l := t.link(t.open("item(id)"), t.open())
		t.check(l.s.Migrate(t.Context(), "ALTER TABLE item ADD n integer"))
		l.src.insert("item", "1, 1")
		_, err := replicate.Sync(t.Context(), l.s, l.a)
		t.is(err, replicate.ErrSchemaChanged)
		t.fails(err, `column "n"`, "target")
		l.dst.exec("ALTER TABLE item ADD n integer")
		l.after([]string{"item"})
	}},
}
