package postgres

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/replicate/replicate/dialect"
)

// formatRecord spells a row as the server does. The tests on a server show that
// parseRecord reads the real thing.
func formatRecord(fields []any) string {
	return "(" + dialect.Join(fields, ",", func(_ int, field any) string {
		s, present := field.(string)
		if present && (s == "" || strings.ContainsAny(s, "\"\\(), \t\n\r\v\f")) {
			return `"` + strings.NewReplacer(`"`, `""`, `\`, `\\`).Replace(s) + `"`
		}
		return s
	}) + ")"
}

func FuzzRecordKeepsItsFields(f *testing.F) {
	f.Add("", `a "b" \`, "(ž,)", uint8(0))
	f.Add(`"`, `\`, `""`, uint8(2))
	f.Add("a", "b", "c", uint8(7))
	f.Fuzz(func(t *testing.T, a, b, c string, nulls uint8) {
		fields := []any{a, b, c}
		for i := range fields {
			if nulls&(1<<i) != 0 {
				fields[i] = nil
			}
			want := fields[:i+1]
			text := formatRecord(want)
			got, ok := parseRecord(nil, text, make([]dialect.Kind, len(want)))
			if diff := cmp.Diff(want, got); !ok || diff != "" {
				t.Fatalf("%q: ok is %t (-want +got):\n%s", text, ok, diff)
			}
			if _, ok := parseRecord(nil, text, make([]dialect.Kind, len(want)+1)); ok {
				t.Fatalf("%q passes for %d fields", text, len(want)+1)
			}
		}
	})
}

// A damaged entry is an error, or has as many fields as its layout.
func FuzzDamagedEntry(f *testing.F) {
	for _, seed := range []string{"", "(", `("`, `("\`, `("a"b,c)`, "(,))", `("\\x0",\x)`, `(1,"\\x00ff")`} {
		f.Add(seed)
	}
	l := layout{table: "t", columns: []string{"a", "b"}, kinds: []dialect.Kind{dialect.Int, dialect.Bytes}}
	f.Fuzz(func(t *testing.T, text string) {
		if fields, err := l.parse(new([]any), sql.NullString{String: text, Valid: true}); err == nil && len(fields) != 2 {
			t.Fatalf("%q has the fields %q", text, fields)
		}
	})
}

// The column that is made for a type holds every value of that type.
func FuzzTypeIsMadeWideEnough(f *testing.F) {
	const header = 4
	f.Add("numeric", int32(28<<16|8+header))
	f.Add("numeric", int32(3<<16|0x7fe+header)) // numeric(3,-2)
	f.Add("varchar", int32(9+header))
	for _, name := range []string{"int2", "int4", "float4", "bpchar", "name", "timestamptz", "time", "jsonb", "point"} {
		f.Add(name, int32(-1))
	}
	f.Fuzz(func(t *testing.T, name string, modifier int32) {
		from := parseType(name, int(modifier))
		to := Dialect{}.Column(from, false)
		if from.Kind == dialect.Other {
			from.Kind = dialect.Text
		}
		if to.Type.Kind != from.Kind || to.Type.Size != 0 && (to.Type.Size < from.Size || to.Type.Scale < from.Scale) {
			t.Fatalf("%+v is made as %s, which is %+v", from, to.Declared, to.Type)
		}
	})
}
