package replicate_test

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/dialect"
)

type messages struct {
	Batch    replicate.Batch    `json:"batch"`
	Request  replicate.Request  `json:"request"`
	Response replicate.Response `json:"response"`
}

// version1 is what testdata/version1.json means. Queues hold such documents, so
// neither may change: a new format gets a file of its own.
var version1 = messages{
	Batch: replicate.Batch{Source: "shop", From: 4, To: 1<<53 + 1, Complete: true, Changes: []replicate.Change{
		{Table: "sales.item", Op: replicate.Insert, New: replicate.Row{
			"blob": dialect.Blob{0, 255}, "bool": true, "bytes": []byte{1, 2}, "decimal": json.Number("12345678901234567890.10"),
			"document": map[string]any{"a": []any{json.Number("1"), nil}}, "float": 2.0, "infinity": math.Inf(-1),
			"int": int64(math.MaxInt64), "latin1": "\xe9", "null": nil, "number": json.Number("7"), "text": "žluť\x00",
			"time": time.Date(2024, 10, 27, 2, 30, 0, 1, time.FixedZone("", 7200)),
		}},
		{Table: "orders", Op: replicate.Update, Old: replicate.Row{"id": int64(1)}, New: replicate.Row{"id": int64(2)}},
		{Table: "orders", Op: replicate.Delete, Old: replicate.Row{"id": int64(2)}},
	}},
	Request: replicate.Request{Missing: []replicate.RowKey{{Table: "customer", Key: replicate.Row{"id": int64(7)}}}, Limit: 50},
	Response: replicate.Response{
		Rows:     []replicate.Change{{Table: "customer", Op: replicate.Insert, New: replicate.Row{"id": int64(7)}}},
		Absent:   []replicate.RowKey{{Table: "customer", Key: replicate.Row{"id": int64(8)}}},
		Withheld: []replicate.RowKey{{Table: "secret", Key: replicate.Row{"code": "x"}}},
	},
}

func decode[T any](data []byte) (v T, err error) {
	err = json.Unmarshal(data, &v)
	return v, err
}

func TestVersion1IsRead(t *testing.T) {
	equal(t, version1, must(decode[messages](must(os.ReadFile("testdata/version1.json")))))
}

func TestVersion1IsWritten(t *testing.T) {
	var want bytes.Buffer
	check(json.Compact(&want, must(os.ReadFile("testdata/version1.json"))))
	equal(t, want.String(), string(must(json.Marshal(version1))))
}

func TestVersions(t *testing.T) {
	for name, message := range map[string]json.Unmarshaler{
		"batch": new(replicate.Batch), "request": new(replicate.Request), "response": new(replicate.Response),
	} {
		t.Run(name, func(t *testing.T) {
			fails(t, json.Unmarshal([]byte(`{"version": 2}`), message), "upgrade the library")
			fails(t, json.Unmarshal([]byte(`{"version": -1}`), message), "version -1")
			for _, text := range []string{`{}`, `{"version": 1, "added later": 1}`, string(must(json.Marshal(message)))} {
				equal(t, nil, json.Unmarshal([]byte(text), message))
			}
		})
	}
}

func TestDecodingForgetsTheLastMessage(t *testing.T) {
	var b replicate.Batch
	check(json.Unmarshal(must(json.Marshal(version1.Batch)), &b))
	check(json.Unmarshal([]byte(`{"changes": [{"table": "t", "op": "DELETE", "old": {}}]}`), &b))
	equal(t, replicate.Batch{Changes: []replicate.Change{{Table: "t", Op: replicate.Delete, Old: replicate.Row{}}}}, b)
}

func overJSON(v any) any {
	return must(decode[replicate.Row](must(json.Marshal(replicate.Row{"v": v}))))["v"]
}

func TestValuesSurviveJSON(t *testing.T) {
	for _, v := range []any{
		int64(math.MinInt64), 0.1, 1e21, math.SmallestNonzeroFloat64, math.MaxFloat64, math.NaN(), math.Inf(1),
		"", "null", "<&>\u2028", `{"$bytes": ""}`, []byte{}, dialect.Blob{}, false,
		json.Number("1.50"), json.Number("1.5"), json.Number("1e400"), json.Number("18446744073709551615"),
		time.Date(1, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(12345, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(-43, 3, 15, 0, 0, 0, 0, time.UTC),
		time.Date(1890, 1, 1, 0, 0, 0, 0, time.FixedZone("", 3208)),
		map[string]any{"$bytes": "not a tag"}, []any{"a", true},
		[]any{[]byte{1}, "\xff", nil, "a", json.Number("1"), map[string]any{"$bytes": "not a tag"}, []any{math.Inf(1), json.RawMessage("null")}},
	} {
		got, err := decode[replicate.Row](must(json.Marshal(replicate.Row{"v": v})))
		if err != nil {
			t.Errorf("%v: %v", v, err)
		}
		equal(t, v, got["v"], cmpopts.EquateNaNs())
	}
	equal(t, true, math.Signbit(overJSON(math.Copysign(0, -1)).(float64)))
}

func TestOtherTypesArriveAsPlainValues(t *testing.T) {
	for _, c := range []struct{ in, want any }{
		{int8(-3), int64(-3)}, {uint64(math.MaxUint64), json.Number("18446744073709551615")}, {float32(0.1), 0.1},
		{sql.NullString{String: "a", Valid: true}, "a"}, {sql.NullInt64{}, nil}, {new("a"), "a"}, {(*int)(nil), nil},
		{[]byte(nil), nil}, {[2]byte{1, 2}, []byte{1, 2}}, {json.RawMessage(`{"a": 1.50}`), `{"a": 1.50}`},
	} {
		equal(t, c.want, overJSON(c.in))
	}
}

func TestBadMessagesAreNotWritten(t *testing.T) {
	for part, c := range map[string]replicate.Change{
		"not insert, update or delete": {Table: "t"},
		`column "v"`:                   {Table: "t", Op: replicate.Insert, New: replicate.Row{"v": make(chan int)}},
		"not a JSON number":            {Table: "t", Op: replicate.Insert, New: replicate.Row{"v": json.Number("+1")}},
	} {
		_, err := json.Marshal(replicate.Batch{Changes: []replicate.Change{c}})
		fails(t, err, part)
	}
}

func TestASliceThatHoldsItselfIsNotWritten(t *testing.T) {
	ring := make([]any, 2)
	ring[0], ring[1] = ring, ring
	_, err := json.Marshal(replicate.Row{"v": ring})
	fails(t, err, `column "v"`)
}

var badChanges = map[string]string{
	`{"op": "upsert"}`:                             "not insert, update or delete",
	`{"op": ""}`:                                   "not insert, update or delete",
	`{"new": {"v": {"$list": 1}}}`:                 `column "v"`,
	`{"new": {"v": {"$list": [{"$bytes": "!"}]}}}`: `column "v"`,
	`{"new": [1]}`:                                 "cannot unmarshal array",
	`{"new": {"v": {"$bytes": "!"}}}`:              `column "v"`,
	`{"new": {"v": {"$blob": 1}}}`:                 `column "v"`,
	`{"new": {"v": {"$float": "many"}}}`:           `column "v"`,
	`{"new": {"v": {"$number": "many"}}}`:          `column "v"`,
	`{"new": {"v": {"$time": "tomorrow"}}}`:        `column "v"`,
}

func TestBadMessagesAreNotRead(t *testing.T) {
	for change, part := range badChanges {
		t.Run(change, func(t *testing.T) {
			_, err := decode[replicate.Batch]([]byte(`{"changes": [` + change + `]}`))
			fails(t, err, part)
		})
	}
}

func TestNestingIsLimited(t *testing.T) {
	nested := func(depth int) []byte {
		const around = 4 // the batch, its changes, the change and its row
		return []byte(`{"changes": [{"new": {"v": ` + strings.Repeat("[", depth-around) + strings.Repeat("]", depth-around) + `}}]}`)
	}
	must(decode[replicate.Batch](nested(10_000)))
	for _, depth := range []int{10_001, 1_000_000} {
		_, err := decode[replicate.Batch](nested(depth))
		fails(t, err, "exceeded max depth")
	}
	endless := map[string]any{}
	endless["again"] = endless
	_, err := json.Marshal(replicate.Row{"v": endless})
	fails(t, err, "cycle")
}

// Whatever the decoder accepts can be passed on, and arrives the same.
func FuzzDecode(f *testing.F) {
	f.Add(must(os.ReadFile("testdata/version1.json")))
	for change := range badChanges {
		f.Add([]byte(`{"batch": {"changes": [` + change + `]}}`))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := decode[messages](data)
		if err != nil {
			return
		}
		// A change without an op is read, for Apply to refuse, and is not written.
		for _, changes := range [][]replicate.Change{first.Batch.Changes, first.Response.Rows} {
			for i := range changes {
				changes[i].Op = max(changes[i].Op, replicate.Insert)
			}
		}
		equal(t, first, must(decode[messages](must(json.Marshal(first)))), cmpopts.EquateNaNs())
	})
}
