package dialecttest

import (
	"slices"
	"strconv"

	"github.com/replicate/replicate"
)

// largeCases must end as they would in a small batch, whatever shortcuts a large one takes.
var largeCases = []testCase{
	{"a large batch that lists some children of the rows it deletes misses no other", func(t *test) {
		const n = 100
		listed := slices.Concat(
			repeat(n, func(i int) replicate.Change { return del("bin", id(i)) }),
			repeat(n, func(i int) replicate.Change { return del("zone", id(i)) }))
		open := func(action string) *database {
			return t.open("zone(id)", "bin(id; zone_id -> zone on delete "+action+")").
				fill(n+1, func(i int) replicate.Change { return ins("zone", id(i)) }).
				fill(n, func(i int) replicate.Change { return ins("bin", row{"id": i, "zone_id": i}) }).insert("bin", "500, 7")
		}
		open("cascade").apply(listed...).want("bin").want("zone", "101")
		open("cascade").applyComplete(listed...).want("bin")
		open("cascade").apply(append(listed, ins("zone", id(7)))...).want("bin").count("zone", 2)
		open("set null").apply(listed...).want("bin", "500 NULL")
		open("set null").apply(append(listed, upd("bin", id(500), row{"zone_id": n + 1}))...).want("bin", "500 101")
		d := open("no action")
		t.conflict(d.try(listed...), replicate.BlockedByChildren, "bin(id=500)")
		d.count("bin", n+1).exec("DELETE FROM bin WHERE id = 500").apply(listed...).want("bin").want("zone", "101")
	}},
	{"a large batch cascades as a small one does", func(t *test) {
		d := t.open("pad(id)", "a(id)", "b(id; a -> a on delete cascade)")
		t.conflict(d.try(append(padding(0), ins("b", row{"id": 1, "a": 5}), del("a", id(5)), del("b", id(9)))...), replicate.MissingParent, "a(id=5)")
		d.define("c(id; b -> b on delete cascade)", "d(id; c -> c on delete cascade; v)").
			insert("a", "1", "2").insert("b", "1, 1", "2, 2").insert("c", "1, 1", "2, 2").insert("d", "1, 1, 0")
		moved := changes{del("a", id(1)), upd("d", id(1), row{"c": 2}), del("c", id(1)), del("b", id(1))}
		t.conflict(d.try(slices.Concat(padding(0), moved)...), replicate.MissingRow, "d(id=1)")
	}},
	{"a large batch of inserts may give a key twice", func(t *test) {
		rows := repeat(large, func(i int) replicate.Change { return ins("tag", row{"id": min(i, 99), "v": i}) })
		t.open("tag(id; v)").apply(rows...).count("tag", 99).want("SELECT v FROM tag WHERE id = 99", strconv.Itoa(large))
	}},
	{"a large batch of inserts leaves nothing if it lacks a parent", func(t *test) {
		d := t.open(zonesAndBins...).fill(large-1, func(i int) replicate.Change { return ins("zone", id(i)) })
		bins := repeat(large, func(i int) replicate.Change { return ins("bin", row{"id": i, "zone_id": i}) })
		t.conflict(d.try(bins...), replicate.MissingParent, "zone(id="+strconv.Itoa(large)+")")
		d.want("bin").apply(append(bins, ins("zone", id(large)))...).count("bin", large)
	}},
	{"a large batch cascades to the rows that it inserts", func(t *test) {
		for action, want := range map[string][]string{"cascade": {"2 2"}, "set null": {"1 NULL", "2 2"}} {
			d := t.open("pad(id)", "site(id)", "zone(id; site -> site on delete cascade)", "bin(id; zone -> zone on delete "+action+")").
				insert("site", "1", "2").insert("zone", "1, 1", "2, 2")
			d.apply(append(padding(0), ins("bin", row{"id": 1, "zone": 1}), ins("bin", row{"id": 2, "zone": 2}), del("site", id(1)))...).want("bin", want...)
		}
	}},
	{"a large batch gives no child to a parent that it deletes", func(t *test) {
		d := t.open(zonesAndBins...).define("pad(id)").insert("zone", "1", "2")
		t.conflict(d.try(append(padding(0), del("zone", id(1)), ins("bin", row{"id": 1, "zone_id": 1}))...), replicate.MissingParent, "zone(id=1)")
		d.want("zone", "1", "2").want("bin").want("pad")
	}},
	{"a large batch tells an absent row's update from its delete", func(t *test) {
		d := t.open("pad(id)", "a(id; v; w)", "b(id; code unique)").insert("a", "1, 0, 0").insert("b", "1, 1", "2, 2", "3, 3")
		t.conflict(d.try(append(padding(0), upd("a", id(9), row{"v": 1}), del("b", id(1)))...), replicate.MissingRow, "a(id=9)")
		d.apply(append(padding(0), upd("a", id(1), row{"v": 1}), del("b", id(9)), del("b", id(1)), upd("b", id(2), row{"code": 1}))...).
			want("a", "1 1 0").want("b", "2 1", "3 3")
	}},
	{"a large batch notices a new foreign key", func(t *test) {
		d := t.open("pad(id)", "zone(id)").insert("zone", "1")
		a := d.applier(replicate.ApplierConfig{})
		d.define("bin(id; zone_id -> zone)").insert("bin", "7, 1")
		_, err := a.Apply(t.Context(), batch(append(padding(0), del("zone", id(1)))...))
		t.conflict(err, replicate.BlockedByChildren, "bin(id=7)")
		d.want("zone", "1").want("pad")
	}},
}
