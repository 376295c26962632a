package ledger

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/capture"
	"github.com/replicate/replicate/internal/schema"
	"github.com/replicate/replicate/internal/source"
	"github.com/replicate/replicate/internal/sqltext"
	"github.com/replicate/replicate/internal/state"
	"github.com/replicate/replicate/internal/store"
)

// A Book is the ledger within one transaction.
type Book struct {
	*Ledger
	facts
	tx      *store.Tx
	opened  facts
	entries map[ID]*entry
	// alone reports that the log has no other consumer.
	alone bool
	// fresh lists the entries that have new versions, and noted those that only
	// know of more.
	fresh, noted []*entry
}

type entry struct {
	Name
	version Version
	// via is the peer that has the version already.
	via           string
	gone          int64
	stored, fresh bool
}

func (l *Ledger) book(tx *store.Tx) *Book { return &Book{Ledger: l, tx: tx, entries: map[ID]*entry{}} }

// Open returns the book of a transaction that holds capture.Lock.
func (l *Ledger) Open(ctx context.Context, tx *store.Tx) (b *Book, err error) {
	b = l.book(tx)
	b.facts, err = state.GetJSON[facts](ctx, tx, setting)
	b.opened = b.facts
	return b, err
}

// Settle stamps the writes that the application has committed.
func (b *Book) Settle(ctx context.Context) (err error) {
	if b.Node != "" {
		b.alone, err = b.log.Drain(ctx, b.tx, consumer, local, func(changes []capture.Change) error { return b.stamp(ctx, changes) })
	}
	return err
}

// Origin returns the origin for a peer's writes, whose versions are recorded with
// them and which Settle must therefore pass over.
func (b *Book) Origin(peer string) string {
	if b.alone {
		return dialect.Unlogged
	}
	return capture.Versioned + peer
}

// stamp gives versions to a page of the log. A change of key is a delete and an insert.
func (b *Book) stamp(ctx context.Context, changes []capture.Change) error {
	type write struct {
		Name
		op    dialect.Op
		clock int64
	}
	writes, names := make([]write, 0, len(changes)), make([]Name, 0, len(changes))
	add := func(c capture.Change, im schema.Image, op dialect.Op) {
		names = append(names, NameOf(c.Table, im))
		writes = append(writes, write{names[len(names)-1], op, c.WrittenAt})
	}
	for _, c := range changes {
		if !c.Table.Identity.Differs(c.Old, c.New) {
			add(c, c.New, dialect.Update)
			continue
		}
		if c.Old != nil {
			add(c, c.Old, dialect.Delete)
		}
		if c.New != nil {
			add(c, c.New, dialect.Insert)
		}
	}
	if err := b.Fetch(ctx, names); err != nil {
		return err
	}
	var doubtful []Name
	for _, w := range writes {
		e := b.entries[w.ID]
		if w.op == dialect.Delete && e.fresh {
			doubtful = append(doubtful, w.Name) // under a deferred key, another row may have moved in first
		}
		v := Version{Stamp: Stamp{max(w.clock, b.Clock+1), b.Node}, Born: e.version.Born}.Knowing(e.version)
		if w.op == dialect.Insert && (e.gone != live || e.version.Clock == 0) {
			v.Born = v.Stamp
		}
		b.Put(w.Name, v, "", w.op == dialect.Delete)
	}
	present, err := Find(ctx, b.tx, doubtful, Keys, dialect.NoLock)
	for id := range present {
		b.entries[id].gone = live
	}
	if err != nil {
		return err
	}
	return b.flush(ctx)
}

// Fetch reads the versions of some rows, which the other methods need.
func (b *Book) Fetch(ctx context.Context, names []Name) error {
	l := store.Lookup{Key: b.table.Identity, Select: []int{versionColumn, goneColumn}}
	if len(b.entries) == 0 {
		b.entries = make(map[ID]*entry, len(names))
	}
	wanted := make([]*entry, 0, len(names))
	for _, n := range names {
		if b.entries[n.ID] == nil {
			e := &entry{Name: n}
			b.entries[n.ID], wanted = e, append(wanted, e)
		}
	}
	// In order, the lookups pass each page of the index once.
	slices.SortFunc(wanted, func(x, y *entry) int { return bytes.Compare(x.ID[:], y.ID[:]) })
	l.Values = make([]schema.Image, len(wanted))
	for i, e := range wanted {
		l.Values[i] = schema.Image{idColumn: e.ID[:]}
	}
	var failure error
	err := b.tx.Find(ctx, l, func(i int, im schema.Image) {
		text, _ := im[versionColumn].(string)
		gone, _ := im[goneColumn].(int64)
		v, err := Parse(text)
		wanted[i].version, wanted[i].gone, wanted[i].stored, failure = v, gone, true, cmp.Or(failure, err)
	})
	return cmp.Or(err, failure)
}

// AssumeNone is Fetch for a row that should have no version. If it has one, and is
// given another, Close fails with a unique violation.
func (b *Book) AssumeNone(n Name) { b.entries[n.ID] = &entry{Name: n} }

// Version returns a row's version.
func (b *Book) Version(n Name) Version { return b.entries[n.ID].version }

// Put gives a row a newer version, which every peer but via will be sent.
func (b *Book) Put(n Name, v Version, via string, gone bool) {
	if gone {
		b.put(n, v, via, deleted)
	} else {
		b.put(n, v, via, live)
	}
}

// Linger is Put for a delete that cannot be made yet. It reports whether that is news.
func (b *Book) Linger(n Name, v Version) bool {
	was := b.entries[n.ID].gone
	b.put(n, v, "", kept)
	b.Lingering = true
	return was != kept
}

func (b *Book) put(n Name, v Version, via string, gone int64) {
	e := b.entries[n.ID]
	if v.Stamp == e.version.Stamp && (gone == kept) == (e.gone == kept) {
		return
	}
	if !e.fresh {
		b.fresh = append(b.fresh, e)
	}
	e.Name, e.version, e.via, e.gone, e.fresh, b.Clock = n, v.Knowing(e.version), via, gone, true, max(b.Clock, v.Clock)
}

// Overrule gives a row a version of this node's, just above its own and the others.
// A write that knows of none of them, and is later, still wins.
func (b *Book) Overrule(n Name, born Stamp, gone bool, others ...Version) {
	v := Version{Stamp: Stamp{b.Version(n).Clock + 1, b.Node}, Born: born}
	for _, other := range others {
		v.Clock = max(v.Clock, other.Clock+1)
	}
	for _, other := range others {
		v = v.Knowing(other)
	}
	b.Put(n, v, "", gone)
}

// Note records that a row's version has prevailed over an older one.
func (b *Book) Note(n Name, older Version) {
	e := b.entries[n.ID]
	e.version, b.noted = e.version.Knowing(older), append(b.noted, e)
}

func (b *Book) flush(ctx context.Context) error {
	t, now := b.table, any(time.Now().UnixMilli())
	key := t.Describe([]int{idColumn})
	insert := dialect.Write{Op: dialect.Insert, Table: t.Table, Set: t.Describe(t.All)}
	update := dialect.Write{Op: dialect.Update, Table: t.Table, Key: key, Set: t.Describe(t.All[positionColumn:])}
	note := dialect.Write{Op: dialect.Update, Table: t.Table, Key: key, Set: t.Describe([]int{versionColumn})}
	for _, e := range b.noted {
		note.Rows = append(note.Rows, []any{e.ID[:], e.version.String()})
	}
	insert.Rows = make([][]any, 0, len(b.fresh))
	for _, e := range b.fresh {
		b.Head++
		if e.stored {
			update.Rows = append(update.Rows, []any{e.ID[:], b.Head, e.version.String(), e.via, now, e.gone})
			continue
		}
		text, err := e.key()
		if err != nil {
			return err
		}
		insert.Rows = append(insert.Rows, []any{e.ID[:], e.Table.Name, text, b.Head, e.version.String(), e.via, now, e.gone})
	}
	for _, w := range slices.DeleteFunc([]dialect.Write{note, update, insert}, func(w dialect.Write) bool { return len(w.Rows) == 0 }) {
		if _, err := b.tx.Write(ctx, w); err != nil {
			return err
		}
	}
	b.entries, b.fresh, b.noted = map[ID]*entry{}, nil, nil
	return nil
}

// Close writes what has been recorded, and returns deletes of all the rows that are
// being kept. Now and then it also forgets the deleted rows that are old enough, and
// that every peer has acknowledged.
func (b *Book) Close(ctx context.Context) (deletes []schema.Record, err error) {
	if err = b.flush(ctx); err == nil && b.Lingering {
		deletes, err = b.kept(ctx)
		b.Lingering = len(deletes) > 0
	}
	if err != nil {
		return nil, err
	}
	if now, keep := time.Now().UnixMilli(), cmp.Or(b.Keep, DefaultKeep).Milliseconds(); now >= b.Swept+keep/10 {
		if err := b.sweep(ctx, now-keep); err != nil {
			return nil, err
		}
		b.Swept = now
	}
	if b.facts == b.opened {
		return deletes, nil
	}
	return deletes, state.SetJSON(ctx, b.tx, setting, b.facts)
}

func (b *Book) sweep(ctx context.Context, before int64) error {
	var last int64
	acked := sqltext.If(b.Node != "", " AND NOT EXISTS (SELECT 1 FROM {replicate_peers} WHERE {acked} < {position})")
	err := sqltext.Scan(ctx, b.tx, state.SQL(b.tx.Dialect,
		"SELECT coalesce(max({position}), 0) FROM {replicate_versions} WHERE {gone} = ? AND {stored_at} <= ?"+acked, deleted, before), &last)
	if err == nil && last > 0 {
		b.Forgotten = max(b.Forgotten, last)
		_, err = state.Exec(ctx, b.tx, "DELETE FROM {replicate_versions} WHERE {gone} = ? AND {stored_at} <= ? AND {position} <= ?", deleted, before, last)
	}
	return err
}

func (b *Book) kept(ctx context.Context) (deletes []schema.Record, err error) {
	view := (&source.Source{DB: b.tx.DB}).In(b.tx)
	names, texts, err := list(ctx, view, 0, "{gone} = ?", []any{kept})
	for i, n := range names {
		deletes = append(deletes, Record(n, nil, texts[i]))
	}
	return deletes, err
}
