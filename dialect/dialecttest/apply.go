package dialecttest

import (
	"fmt"
	"strings"

	"github.com/replicate/replicate"
)

var (
	zonesAndBins = []string{"zone(id)", "bin(id; zone_id -> zone)"}
	storeCycle   = []string{"store(id; manager not null -> staff)", "staff(id; store_id not null -> store)"}
	teamCycle    = []string{"team(id; head unique -> person)", "person(id; team not null -> team)", "badge(id; head -> team(head))"}
)

var applyCases = []testCase{
	{"a child moves before its old parent goes", func(t *test) {
		for _, action := range []string{"", " on delete cascade"} {
			d := t.open("zone(id)", "bin(id; zone_id -> zone"+action+")").insert("zone", "1").insert("bin", "7, 1")
			a := d.applier(replicate.ApplierConfig{})
			for i := 1; i <= 50; i++ {
				t.run(a, batch(ins("zone", id(i+1)), upd("bin", id(7), row{"zone_id": i + 1}), del("zone", id(i))))
			}
			d.want("bin", "7 51").want("zone", "51")
		}
	}},
	{"a parent that is its children's default cannot go", func(t *test) {
		t.needs(t.SetDefault)
		d := t.open("zone(id)", "bin(id; zone_id default 3 -> zone on delete set default)").insert("zone", "3").insert("bin", "1, 3")
		t.conflict(d.try(del("zone", id(3))), replicate.BlockedByChildren, "bin(id=1)")
	}},
	{"an update may follow its own result", func(t *test) {
		tag := func(v int) row { return row{"id": 1, "v": v} }
		t.open("tag(id; v)").insert("tag", "1, 2").
			applyComplete(ins("tag", tag(0)), upd("tag", tag(2), tag(0)), upd("tag", tag(0), tag(3))).want("tag", "1 3")
	}},
	{"a child may precede its parent", func(t *test) {
		t.open(zonesAndBins...).apply(ins("bin", row{"id": 1, "zone_id": 2}), ins("zone", id(2))).want("bin", "1 2")
	}},
	{"each key keeps its order", func(t *test) {
		t.open("tag(id; v varchar(9))").insert("tag", "2, 'old'").
			apply(ins("tag", row{"id": 1, "v": "x"}), del("tag", id(1)), del("tag", id(2)), ins("tag", row{"id": 2, "v": "new"})).
			want("tag", "2 new")
	}},
	{"an insert and a delete remove a row that was there", func(t *test) {
		t.open("tag(id)").insert("tag", "1").apply(ins("tag", id(1)), del("tag", id(1))).want("tag")
	}},
	{"a row made again takes its defaults, and one overwritten keeps its columns", func(t *test) {
		t.open("tag(id; a default 5; b)").insert("tag", "1, 1, 1", "2, 2, 2").
			apply(del("tag", id(1)), ins("tag", id(1)), ins("tag", row{"id": 2, "b": 9})).
			want("tag", "1 5 NULL", "2 2 9")
	}},
	{"self-references load and unload at any depth", func(t *test) {
		for _, action := range []string{"", " on delete cascade"} {
			d := t.open("node(id; up -> node" + action + ")").exec("CREATE INDEX node_up ON node (up)")
			d.apply(ins("node", row{"id": 1, "up": 3}), ins("node", row{"id": 2, "up": 1}), ins("node", row{"id": 3, "up": nil}), ins("node", row{"id": 4, "up": 4}))
			d.fill(5000, func(i int) replicate.Change { return ins("node", row{"id": 10 + i, "up": min(11+i, 5010)}) }).count("node", 5004)
			if action == "" {
				d.fill(5000, func(i int) replicate.Change { return del("node", id(5011-i)) })
			} else {
				d.apply(del("node", id(5010)))
			}
			d.want("node", "1 3", "2 1", "3 NULL", "4 4")
		}
	}},
	{"rows outside a cycle wait for those that take turns in it", func(t *test) {
		d := t.open("p(id)", "a(id; p -> p; b -> b)", "b(id; a -> a)", "leaf(id; a -> a)").insert("p", "1")
		d.apply(ins("a", id(1)), ins("b", row{"id": 1, "a": 1}), ins("a", row{"id": 2, "p": 1, "b": 1}), ins("b", row{"id": 2, "a": 2}),
			ins("a", row{"id": 3, "b": 2}), ins("leaf", row{"id": 1, "a": 3})).want("leaf", "1 3")
		d.apply(del("leaf", id(1)), del("a", id(3)), del("b", id(2)), del("a", id(2)), del("p", id(1))).want("a", "1 NULL NULL").want("p")
	}},
	{"a postponed column may itself be referenced", func(t *test) {
		d := t.open(teamCycle...).apply(ins("badge", row{"id": 1, "head": 5}), ins("team", row{"id": 1, "head": 5}), ins("person", row{"id": 5, "team": 1}))
		d.want("team", "1 5").want("badge", "1 5")
		d.apply(del("person", id(5)), del("team", id(1)), del("badge", id(1))).want("team").want("person")
	}},
	{"a cycle of NOT NULL keys is written or refused", func(t *test) {
		d := t.open(storeCycle...)
		err := d.try(ins("store", row{"id": 1, "manager": 2}), ins("staff", row{"id": 2, "store_id": 1}))
		if !t.RequiredCycles {
			t.conflict(err, replicate.Unsupported, "store", "staff")
			d.want("store")
			return
		}
		t.check(err)
		d.want("store", "1 2").apply(upd("store", id(1), id(10)), upd("staff", id(2), row{"store_id": 10})).want("staff", "2 10")
		d.apply(del("store", id(10)), del("staff", id(2))).want("staff")
	}},
	{"a CHECK may forbid the temporary NULL of a cycle", func(t *test) {
		t.needs(t.RequiredCycles)
		t.open("ring(id; peer -> ring; check (peer IS NOT NULL))").
			apply(ins("ring", row{"id": 1, "peer": 2}), ins("ring", row{"id": 2, "peer": 1})).want("ring", "1 2", "2 1")
	}},
	{"a partly NULL composite key refers to nothing", func(t *test) {
		d := t.open("shelf(site; num; unique (site, num))", "box(id; site; num; (site, num) -> shelf(site, num))")
		d.fill(100, func(i int) replicate.Change { return ins("box", row{"id": i, "site": 99, "num": nil}) }).count("box", 100)
		t.conflict(d.try(repeat(100, func(i int) replicate.Change { return upd("box", id(i), row{"num": 1}) })...), replicate.MissingParent, "shelf")
	}},
	{"overwriting a row fires no delete action", func(t *test) {
		for _, action := range []string{"cascade", "set null", "no action"} {
			d := t.open("album(id; title varchar(9))", "track(id; album_id -> album on delete "+action+")").
				insert("album", "1, 'a'").insert("track", "1, 1", "2, 1", "3, 1")
			for range 2 {
				d.apply(upd("album", nil, row{"id": 1, "title": "b"}), ins("album", row{"id": 1, "title": "c"}))
			}
			d.want("album", "1 c").want("track", "1 1", "2 1", "3 1")
		}
	}},
	{"children follow a key change", func(t *test) {
		d := t.open("dock(id; v)", "ship(dock_id not null -> dock on update cascade on delete cascade; n not null; primary key (dock_id, n))",
			"crew(id; dock_id; n; (dock_id, n) -> ship(dock_id, n) on update cascade on delete cascade)").
			insert("dock", "4, 7").insert("ship", "4, 1", "4, 2").insert("crew", "1, 4, 2")
		for range 2 {
			d.apply(upd("dock", id(4), id(40))).want("dock", "40 7").want("ship", "40 1", "40 2").want("crew", "1 40 2")
		}
	}},
	{"each referential action is taken", func(t *test) {
		d := t.open("p(id)", "c(id; p -> p on delete cascade)", "g(id; c -> c on delete set null)").
			insert("p", "1", "2").insert("c", "1, 1", "2, 2").insert("g", "1, 1", "2, 2")
		d.apply(del("p", id(1)), ins("p", id(1)), ins("c", row{"id": 3, "p": 2}), ins("g", row{"id": 3, "c": 3}), del("p", id(2)))
		d.want("p", "1").want("c").want("g", "1 NULL", "2 NULL", "3 NULL")
	}},
	{"SET DEFAULT is taken and checked", func(t *test) {
		t.needs(t.SetDefault)
		d := t.open("p(id)", "c(id; p default 9 -> p on delete set default)").insert("p", "1").insert("c", "1, 1")
		t.conflict(d.try(del("p", id(1))), replicate.MissingParent, "p(id=9)")
		t.conflict(d.try(repeat(100, func(i int) replicate.Change { return ins("c", id(i+1)) })...), replicate.MissingParent, "p(id=9)")
		d.apply(del("p", id(1)), ins("p", id(9))).want("c", "1 9")
	}},
	{"unique values swap", func(t *test) {
		for _, column := range []string{"pos unique", "pos not null unique", "pos not null unique; check (pos < 100)"} {
			d := t.open("seat(id; "+column+")", "guest(id; seat not null -> seat on delete cascade)").
				insert("seat", "1, 10", "2, 20").insert("guest", "1, 1", "2, 2")
			d.apply(upd("seat", id(1), row{"pos": 99}), upd("seat", id(2), row{"pos": 10}), upd("seat", id(1), row{"pos": 20}))
			d.want("seat", "1 20", "2 10").want("guest", "1 1", "2 2")
		}
	}},
	{"referenced values swap", func(t *test) {
		for _, required := range []string{"", " not null"} {
			d := t.open("seat(id; pos not null unique)", "guest(id; pos"+required+" -> seat(pos) on update cascade on delete cascade)").
				insert("seat", "1, 10", "2, 20").insert("guest", "1, 10", "2, 20")
			d.apply(upd("seat", id(1), row{"pos": 99}), upd("seat", id(2), row{"pos": 10}), upd("seat", id(1), row{"pos": 20}))
			d.want("seat", "1 20", "2 10").want("guest", "1 20", "2 10")
			d.applyComplete(upd("seat", id(1), row{"pos": 10}), upd("seat", id(2), row{"pos": 20}))
			d.want("seat", "1 10", "2 20").want("guest", "1 20", "2 10")
		}
	}},
	{"a long list shifts by one", func(t *test) {
		d := t.open("seat(id; pos not null unique)").fill(500, func(i int) replicate.Change { return ins("seat", row{"id": i, "pos": i}) })
		d.fill(500, func(i int) replicate.Change { return upd("seat", id(i), row{"pos": i + 1}) }).count("seat WHERE pos = id + 1", 500)
	}},
	{"a complete batch swaps and shifts keys", func(t *test) {
		d := t.open("seat(id; v)", "guest(id; seat not null -> seat on update cascade on delete cascade)").
			insert("seat", "1, 10", "2, 20", "3, 30").insert("guest", "1, 2", "2, 3")
		move := func(from, to, v int) replicate.Change {
			return upd("seat", row{"id": from, "v": v}, row{"id": to, "v": v})
		}
		d.applyComplete(move(1, 2, 10), move(2, 1, 20)).want("seat", "1 20", "2 10", "3 30").want("guest", "1 2", "2 3")
		d.applyComplete(move(1, 2, 20), move(2, 3, 10), move(3, 4, 30)).want("seat", "2 20", "3 10", "4 30").want("guest", "1 2", "2 3")
		d.applyComplete(ins("seat", row{"id": 4, "v": 44}), del("seat", row{"id": 4, "v": 30})).want("seat", "2 20", "3 10", "4 44")
	}},
	{"a key change does not overwrite another row", func(t *test) {
		d := t.open("seat(id; v)").insert("seat", "1, 10", "2, 20")
		t.conflict(d.try(upd("seat", id(1), id(2))), replicate.UniqueViolation, "seat(id=2)")
		d.want("seat", "1 10", "2 20")
	}},
	{"an insert never changes the holder of another unique value", func(t *test) {
		d := t.open("login(id; handle varchar(9) unique; note varchar(9))").insert("login", "1, 'kit', 'keep'")
		t.conflict(d.try(ins("login", row{"id": 2, "handle": "kit", "note": "new"})), replicate.UniqueViolation, "login(id=2)", "login(id=1)", "handle")
		d.want("login", "1 kit keep")
		d.apply(ins("login", row{"id": 2, "handle": "kit", "note": "new"}), upd("login", id(1), row{"handle": "old"})).want("login", "1 old keep", "2 kit new")
	}},
	{"values pass between rows under a partial index", func(t *test) {
		t.needs(t.PartialIndexes)
		d := t.open("addr(id; owner; main)", "parcel(id; addr not null -> addr on delete cascade)").
			exec("CREATE UNIQUE INDEX addr_main ON addr (owner) WHERE main = 1").
			insert("addr", "1, 1, 0", "2, 1, 1", "3, 2, 1").insert("parcel", "1, 1", "2, 3")
		d.apply(upd("addr", id(2), row{"main": 0}), upd("addr", id(1), row{"main": 1})).want("addr", "1 1 1", "2 1 0", "3 2 1")
		d.apply(upd("addr", id(1), row{"owner": 2}), upd("addr", id(3), row{"owner": 1})).want("addr", "1 2 1", "2 1 0", "3 1 1")
		t.conflict(d.try(ins("addr", row{"id": 4, "owner": 1, "main": 1})), replicate.UniqueViolation, "addr(id=4)")
		d.want("parcel", "1 1", "2 3")
	}},
	{"a table without a key loses one duplicate at a time", func(t *test) {
		for _, extra := range []string{"", "; unique (page, ms, gap)"} {
			d := t.open("hit(page varchar(9); ms; gap" + extra + ")")
			if extra == "" {
				d.insert("hit", "'b', 1, NULL")
			}
			d.insert("hit", "'a', NULL, NULL", "'b', 1, NULL")
			d.apply(upd("hit", row{"page": "a", "ms": nil, "gap": nil}, row{"page": "a", "ms": 5, "gap": nil}), del("hit", row{"page": "b", "ms": 1, "gap": nil}))
			if extra != "" {
				d.want("hit", "a 5 NULL")
				continue
			}
			d.want("hit", "a 5 NULL", "b 1 NULL")
			t.fails(d.try(del("hit", row{"gap": nil})), "hit", "no key")
			d.apply(ins("hit", row{"page": "b", "ms": 1}), ins("hit", row{"page": "b", "ms": 1}), del("hit", row{"page": "z", "ms": 1, "gap": nil})).count("hit", 4)
			d.apply(del("hit", row{"page": "b", "ms": 1, "gap": nil}), del("hit", row{"page": "b", "ms": 1, "gap": nil})).want("hit", "a 5 NULL", "b 1 NULL")
		}
	}},
	{"a NOT NULL unique key stands in for a primary key", func(t *test) {
		t.open("sku(code not null unique; n)").insert("sku", "1, 1").
			apply(ins("sku", row{"code": 1, "n": 2}), upd("sku", nil, row{"code": 2, "n": 3})).want("sku", "1 2", "2 3")
	}},
	{"key 0 is a key", func(t *test) {
		t.open("kind(id serial; label varchar(9))", "thing(id; kind -> kind)").
			apply(ins("kind", row{"id": 0, "label": "none"}), ins("kind", row{"id": 1, "label": "some"}), ins("thing", row{"id": 1, "kind": 0})).
			want("kind", "0 none", "1 some")
	}},
	{"wide batches are split", func(t *test) {
		var columns []string
		for i := range 70 {
			columns = append(columns, fmt.Sprintf("c%d", i))
		}
		d := t.open("wide(id; " + strings.Join(columns, "; ") + ")")
		for pass := range 2 {
			d.fill(1000, func(i int) replicate.Change {
				r := id(i)
				for _, c := range columns {
					r[c] = i + pass
				}
				return ins("wide", r)
			})
		}
		d.count("wide WHERE c0 = id + 1 AND c69 = id + 1", 1000)
	}},
	{"an absent column is left alone", func(t *test) {
		body := strings.Repeat("0123456789", 20_000)
		d := t.open("doc(id; n; body text)").apply(ins("doc", row{"id": 1, "n": 1, "body": body}), upd("doc", id(1), row{"n": 2}))
		d.apply(upd("doc", nil, row{"id": 1, "n": 3})).want("doc", "1 3 "+body)
		d.apply(upd("doc", id(1), row{"body": nil})).want("doc", "1 3 NULL")
	}},
	{"an update that changes nothing is no conflict", func(t *test) {
		d := t.open("doc(id; n; m)").insert("doc", "1, 1, 1")
		d.apply(upd("doc", id(1), row{"n": 1})).apply(upd("doc", id(1), id(1))).want("doc", "1 1 1")
	}},
	{"an update of an absent row inserts it only if it is whole", func(t *test) {
		d := t.open("doc(id; n; m)").apply(upd("doc", id(1), row{"n": 1, "m": 2}), del("doc", id(9))).want("doc", "1 1 2")
		t.conflict(d.try(upd("doc", id(2), row{"n": 1})), replicate.MissingRow, "doc(id=2)")
		t.conflict(d.try(upd("doc", id(2), id(2))), replicate.MissingRow, "doc(id=2)")
	}},
	{"a complete batch is not cascaded twice", func(t *test) {
		d := t.open("p(id)", "c(id; p -> p on delete cascade)", "g(id; c -> c on delete cascade)", "k(p -> p on update cascade on delete cascade)").
			insert("p", "1", "2").insert("c", "1, 1").insert("g", "1, 1").insert("k", "2")
		d.applyComplete(del("p", id(1)), upd("c", id(1), row{"p": 2})).want("g", "1 1")
		d.applyComplete(del("p", id(2)), ins("p", id(2))).want("c", "1 2").want("k", "2")
		d.applyComplete(upd("p", id(2), id(3)), upd("k", row{"p": 2}, row{"p": 3}), upd("c", id(1), row{"p": 3})).want("k", "3")
		d.applyComplete(del("p", id(3))).want("c").want("g").want("k")
	}},
	{"the source's cascades reach a target that has none", func(t *test) {
		src := t.open("a(id)", "b(id; a -> a on delete cascade on update cascade)", "c(id; b -> b on delete cascade)", "d(id; a -> a on delete set null)")
		for _, tables := range [][]string{{"a(id)", "b(id; a)", "c(id; b)", "d(id; a)"}, {"a(id)", "b(id; a -> a)", "c(id; b -> b)", "d(id; a -> a)"}} {
			d := t.open(tables...).insert("a", "1", "2").insert("b", "1, 1", "2, 2").insert("c", "1, 1", "2, 2").insert("d", "1, 1")
			t.run(d.applier(replicate.ApplierConfig{CascadeGraph: src.graph()}), batch(del("a", id(1)), upd("a", id(2), id(20))))
			d.want("b", "2 20").want("c", "2 2").want("d", "1 NULL")
		}
	}},
	{"generated columns are the target's own", func(t *test) {
		d := t.open("memo(id; n; twice as n * 2)").apply(ins("memo", row{"id": 1, "n": 2, "twice": 4}), upd("memo", id(2), row{"n": 1}))
		d.apply(upd("memo", id(1), row{"n": 3, "twice": 6})).want("memo", "1 3 6", "2 1 2")
	}},
	{"the target's triggers do not run", func(t *test) {
		d := t.open("sale(id)", "tally(id; n)").insert("tally", "1, 0")
		d.exec(t.Trigger("count_sale", "AFTER INSERT", "sale", "UPDATE tally SET n = n + 1;")...)
		err := d.try(upd("tally", id(1), row{"n": 1}), ins("sale", id(1)))
		if t.Silences {
			t.check(err)
		} else {
			t.conflict(err, replicate.Unsupported, "count_sale", "FireTriggers", "guard")
			d.want("sale").want("tally", "1 0").insert("sale", "1")
		}
		d.want("tally", "1 1").insert("sale", "2").want("tally", "1 2")
		d.apply(del("sale", id(2)), ins("sale", id(1))) // no insert is needed
		t.run(d.applier(replicate.ApplierConfig{FireTriggers: true}), batch(ins("sale", id(3))))
		d.want("tally", "1 3")
	}},
}
