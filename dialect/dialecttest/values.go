package dialecttest

import (
	"database/sql"
	"encoding/json"
	"math"
	"strings"
	"time"
	"uuid"

	"github.com/jmoiron/sqlx"

	"github.com/replicate/replicate"
)

const everyType = "v(id; n bigint; f double; d numeric(12,3); s varchar(20); b blob; born date; seen timestamp; ok boolean)"

var valueCases = []testCase{
	{"a value is the same in each of its spellings", func(t *test) {
		type count int16
		seven, tokyo := 7, time.FixedZone("JST", 9*3600)
		for column, c := range map[string]struct {
			literal   string
			spellings []any
		}{
			"n":    {"7", []any{7, uint8(7), count(7), &seven, 7.0, float32(7), "7", []byte("7"), json.Number("7"), json.Number("7.0"), sql.NullInt64{Int64: 7, Valid: true}}},
			"f":    {"0.5", []any{0.5, float32(0.5), "0.5", json.Number("5e-1")}},
			"d":    {"1.25", []any{1.25, "1.25", "1.250", []byte("1.25"), json.Number("125e-2")}},
			"s":    {"'12'", []any{"12", []byte("12"), 12, json.Number("12"), sql.NullString{String: "12", Valid: true}}},
			"born": {"'2024-03-31'", []any{"2024-03-31", time.Date(2024, 3, 31, 0, 0, 0, 0, tokyo), time.Date(2024, 3, 31, 0, 0, 0, 0, time.UTC)}},
			"seen": {"'2024-03-31 02:30:00'", []any{"2024-03-31 02:30:00", time.Date(2024, 3, 31, 2, 30, 0, 0, time.UTC)}},
			"ok":   {"TRUE", []any{true, 1, sql.NullBool{Bool: true, Valid: true}}},
		} {
			b := batch(repeat(len(c.spellings), func(i int) replicate.Change { return ins("v", row{"id": i, column: c.spellings[i-1]}) })...)
			t.open(everyType).apply(b.Changes...).count("v WHERE "+column+" = "+c.literal, len(c.spellings))
			t.open(everyType).apply(overJSON(t, b).Changes...).count("v WHERE "+column+" = "+c.literal, len(c.spellings))
		}
	}},
	{"a UUID is written as its text", func(t *test) {
		const text = "f81d4fae-7dec-11d0-a765-00a0c91e6bf6"
		code := uuid.MustParse(text)
		b := batch(ins("v", row{"id": 1, "code": code}), ins("v", row{"id": 2, "code": &code}), ins("v", row{"id": 3, "code": sql.Null[uuid.UUID]{V: code, Valid: true}}))
		for _, sent := range []replicate.Batch{b, overJSON(t, b)} {
			t.open("v(id; code varchar(36))").apply(sent.Changes...).want("SELECT code FROM v", text, text, text)
		}
	}},
	{"values arrive exactly by healing, through JSON and from MapScan", func(t *test) {
		tables := []string{everyType, "ref(id; v -> v)"}
		rows := []row{
			{"id": 1, "n": nil, "f": nil, "d": nil, "s": (*string)(nil), "b": []byte(nil), "born": sql.NullTime{}},
			{"id": 2, "n": math.MinInt64, "f": 0.1 + 0.7, "d": "-999999999.999", "s": "", "b": []byte{}, "born": "0001-01-01", "seen": "9999-12-31 23:59:59.9999", "ok": false},
			{"id": 3, "n": math.MaxInt64, "f": 1e-300, "d": "0.001", "s": `NULL "{ž,\}' `, "b": []byte{0, 255, '\\'}, "born": "1582-10-10", "seen": "2024-10-27 02:30:00", "ok": true},
			{"id": 4, "n": 1<<53 + 1, "f": math.MaxFloat64, "s": "null", "b": []byte{0}},
		}
		src, d := t.open(tables...).fill(4, func(i int) replicate.Change { return ins("v", rows[i-1]) }), t.open(tables...)
		src.want("SELECT id, n, s FROM v", "1 NULL NULL", "2 -9223372036854775808 ", `3 9223372036854775807 NULL "{ž,\}' `, "4 9007199254740993 null")
		src.want("SELECT id FROM v WHERE b IS NULL", "1")
		response, err := src.source(replicate.SourceConfig{}).Answer(t.Context(), replicate.Request{Missing: []replicate.RowKey{
			{Table: "v", Key: id(1)}, {Table: "v", Key: id(2)}, {Table: "v", Key: id(3)}, {Table: "v", Key: id(4)},
		}})
		t.check(err)
		equal(t, "response", response, overJSON(t, response))
		t.run(d.healer(src, replicate.Fail), batch(repeat(4, func(i int) replicate.Change { return ins("ref", row{"id": i, "v": i}) })...))
		d.same(src, "v")

		scanned, err := src.db.Query("SELECT * FROM v")
		t.check(err)
		var all changes
		for scanned.Next() {
			r := row{}
			t.check(sqlx.MapScan(scanned, r))
			all = append(all, ins("v", r))
		}
		t.check(scanned.Err())
		t.open(tables...).apply(overJSON(t, batch(all...)).Changes...).same(src, "v")
	}},
	{"a value is stored exactly or refused", func(t *test) {
		d := t.open("v(id; n smallint; f double; d numeric(12,3); s varchar(3))")
		for i, c := range []struct {
			column string
			value  any
			stored string
		}{
			{"n", 1.5, "1.5"}, {"n", 1 << 20, "1048576"}, {"n", uint64(math.MaxUint64), ""}, {"f", 1<<53 + 1, ""},
			{"d", "1.2345", "1.2345"}, {"d", "12345678901234567890.123", ""},
			{"s", "abcd", "abcd"}, {"s", "abc  ", "abc  "}, {"s", "p\x00q", "p\x00q"},
		} {
			if err := d.try(ins("v", row{"id": i, c.column: c.value})); err != nil {
				t.conflict(err, replicate.Rejected, "v(id=", `"`+c.column+`"`)
			} else {
				d.want("SELECT "+c.column+" FROM v", c.stored).exec("DELETE FROM v")
			}
		}
	}},
	{"large values arrive whole", func(t *test) {
		big := strings.Repeat("\x00\xff0123456789abcd", 1<<16)
		d := t.open("v(id; b blob)").fill(20, func(i int) replicate.Change { return ins("v", row{"id": i, "b": []byte(big)}) }).count("v", 20)
		equal(t, "intact", true, d.query("SELECT b FROM v WHERE id = 20")[0] == big)
	}},
}
