package value

import (
	"encoding/json"
	"errors"
	"math"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/replicate/replicate/dialect"
)

// MakesNumbers reports whether t's affinity turns text that spells a number into one.
func MakesNumbers(t *dialect.Type) bool {
	return t.Affinity == dialect.NumericAffinity || t.Affinity == dialect.RealAffinity
}

// toStored returns v as a column with an affinity would store it, and refuses
// the conversions that lose something.
func toStored(t *dialect.Type, v any) (any, error) {
	switch x := v.(type) {
	case dialect.Blob:
		return append([]byte{}, x...), nil
	case []byte:
		if t.Kind == dialect.Bytes || t.Kind == dialect.Any || !utf8.Valid(x) {
			return v, nil
		}
		return toStored(t, string(x))
	case string:
		if !MakesNumbers(t) {
			return v, nil
		}
		if d, ok := parseDecimal(x); ok {
			return storedNumber(t, d, x)
		}
		if max(strings.IndexByte(x, 'e'), strings.IndexByte(x, 'E')) > 0 && hugeNumber.MatchString(x) {
			return nil, errRounded
		}
		return v, nil
	case json.Number:
		d, ok := parseDecimal(string(x))
		if t.Affinity == dialect.TextAffinity || !ok {
			return toStored(t, string(x))
		}
		return storedNumber(t, d, string(x))
	case bool:
		if t.Kind == dialect.JSON {
			return text(v)
		}
		d, _ := asDecimal(v)
		return toStored(t, json.Number(d.String()))
	case time.Time:
		return storedTime(t.Kind, x), nil
	case document:
		if t.Kind != dialect.JSON && t.Kind != dialect.Text && t.Kind != dialect.Any {
			return nil, mismatch(v, "a value of this column")
		}
		return text(v)
	case float64:
		if math.IsNaN(x) {
			return "NaN", nil // as a number it would be stored as NULL
		}
		if t.Affinity == dialect.NumericAffinity && x == math.Trunc(x) && math.Abs(x) < math.MaxInt64 {
			return int64(x), nil
		}
	case int64:
		if t.Affinity == dialect.RealAffinity {
			return toFloat(&dialect.Type{}, v)
		}
	}
	if t.Affinity == dialect.TextAffinity {
		return text(v)
	}
	return v, nil
}

// hugeNumber matches text that SQLite takes for a number although its exponent
// is out of range, such as a UUID of digits with one e.
var hugeNumber = regexp.MustCompile(`^\s*[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+\s*$`)

// storedNumber converts the number d, which was spelled s. In a column that is
// not meant for numbers the spelling is part of the value.
func storedNumber(t *dialect.Type, d decimal, s string) (any, error) {
	var v any
	if n, ok := d.int(); ok && t.Affinity != dialect.RealAffinity {
		v = n
	} else if f, ok := d.float(); ok {
		v = f
	} else {
		return nil, errRounded
	}
	switch t.Kind {
	case dialect.Any, dialect.Bool, dialect.Int, dialect.Float, dialect.Decimal, dialect.Bytes:
	default:
		if back, _ := text(v); back != s {
			return nil, errors.New("the column's numeric affinity would rewrite the text; declare it TEXT")
		}
	}
	return v, nil
}

func storedTime(kind dialect.Kind, t time.Time) string {
	_, offset := t.Zone()
	switch {
	case kind == dialect.Date && isMidnight(t):
		return t.Format(time.DateOnly)
	case kind == dialect.Time && isClock(t):
		return t.Format(clockLayout)
	case offset == 0 && kind != dialect.Instant:
		return t.Format(timestampLayout)
	}
	return t.Format(instantLayout)
}
