package dialecttest

import (
	"context"
	"fmt"
	"strings"

	"github.com/replicate/replicate"
)

var people = []string{"person(id; ssn varchar(9); hidden)", "pet(id; owner -> person)"}

// column returns the name that a row has for a column, in whatever case.
func column(r row, name string) string {
	for own := range r {
		if strings.EqualFold(own, name) {
			return own
		}
	}
	return ""
}

func mask(_ context.Context, table string, r row) error {
	if !strings.EqualFold(table, "person") {
		return nil
	}
	if name := column(r, "ssn"); name != "" {
		r[name] = "xxx"
	}
	if fmt.Sprint(r[column(r, "hidden")]) == "1" {
		return replicate.ErrDrop
	}
	return nil
}

// eachSide runs a case with a transform on the source, and then on the target.
func (t *test) eachSide(f replicate.Transform, run func(*test, replicate.SourceConfig, replicate.ApplierConfig)) {
	t.sub("source", func(t *test) { run(t, replicate.SourceConfig{Transform: f}, replicate.ApplierConfig{}) })
	t.sub("target", func(t *test) { run(t, replicate.SourceConfig{}, replicate.ApplierConfig{Transform: f}) })
}

var transformCases = []testCase{
	{"an answer does not tell which masked values exist", func(t *test) {
		src := t.open("u(id; pin unique)").insert("u", "1, 1234").source(replicate.SourceConfig{Transform: func(_ context.Context, _ string, r row) error {
			r[column(r, "pin")] = nil
			return nil
		}})
		guesses := []replicate.RowKey{{Table: "u", Key: row{"pin": 1234}}, {Table: "u", Key: row{"pin": 4321}}}
		response, err := src.Answer(t.Context(), replicate.Request{Missing: guesses})
		t.check(err)
		equal(t, "response", replicate.Response{Withheld: guesses}, response)
	}},
	{"a transform sees loaded, captured, healed and verified rows", func(t *test) {
		t.eachSide(mask, func(t *test, from replicate.SourceConfig, to replicate.ApplierConfig) {
			src, d := t.open(people...).insert("person", "1, 'real', 0", "2, 'real', 1"), t.open(people...)
			s, a := src.captured(from), d.applier(to)
			t.loadWith(s, a)
			d.want("person", "1 xxx 0")
			src.exec("UPDATE person SET hidden = 1 - hidden")
			if from.Transform != nil {
				b, err := s.Read(t.Context(), t.name(a), t.position(a, s.Name()), 0)
				t.check(err)
				equal(t, "changes and leaks", "2 false", fmt.Sprint(len(b.Changes), strings.Contains(fmt.Sprint(b), "real")))
			}
			t.sync(s, a)
			d.want("person", "2 xxx 0").exec("DELETE FROM person")
			src.insert("pet", "1, 2")
			equal(t, "healed", 1, t.sync(s, a).Healed)
			d.want("person", "2 xxx 0")
			t.requireEqual(s, a)
			d.insert("person", "1, 'xxx', 1")
			equal(t, "findings", []string{"person extra id=1"}, t.findings(s, a, true))
			src.insert("pet", "2, 1")
			_, err := replicate.Sync(t.Context(), s, a)
			t.conflict(err, replicate.MissingParent, "person(id=1)")
		})
	}},
	{"a transform may not change a key", func(t *test) {
		shift := func(_ context.Context, _ string, r row) error {
			r[column(r, "id")] = 1000
			return nil
		}
		t.eachSide(shift, func(t *test, from replicate.SourceConfig, to replicate.ApplierConfig) {
			src, d := t.open(zonesAndBins...).insert("zone", "1"), t.open(zonesAndBins...)
			_, err := replicate.Load(t.Context(), src.source(from), d.applier(to), replicate.LoadConfig{})
			t.fails(err, "zone", "key column", "id")
			d.want("zone")
		})
	}},
	{"a transform may remove a column that the target lacks", func(t *test) {
		remove := func(_ context.Context, _ string, r row) error {
			delete(r, column(r, "ssn"))
			return nil
		}
		t.eachSide(remove, func(t *test, from replicate.SourceConfig, to replicate.ApplierConfig) {
			src := t.open(people...).insert("person", "1, 'real', 0")
			for tables, want := range map[string]string{"person(id; hidden)": "1 0", "person(id; ssn varchar(9) default 'none'; hidden)": "1 none 0"} {
				d := t.open(tables)
				s, a := src.source(from), d.applier(to)
				t.loadWith(s, a)
				d.want("person", want)
				t.requireEqual(s, a)
			}
		})
	}},
	{"a transform works on a copy", func(t *test) {
		given := row{"id": 1, "SSN": "real", "hidden": 0}
		d := t.open(people...)
		a := d.applier(replicate.ApplierConfig{Transform: mask})
		t.run(a, batch(ins("person", given), ins("person", row{"id": 2, "hidden": 0}), upd("person", nil, row{"id": 2, "hidden": 1})))
		d.want("person", "1 xxx 0")
		equal(t, "row", row{"id": 1, "SSN": "real", "hidden": 0}, given)
	}},
}
