package value

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/replicate/replicate/dialect"
)

// maxExactFloat is the bound below which every integer has a float64 of its own.
const maxExactFloat = 1 << 53

// maxExponent keeps a hostile exponent from becoming that many zeros.
const maxExponent = 1 << 17

var errRounded = errors.New("the column would round the number")

// A decimal is a number spelled out: whole has no leading zeros.
type decimal struct {
	negative        bool
	whole, fraction string
}

func parseDecimal(s string) (d decimal, ok bool) {
	s = strings.TrimSpace(s)
	if s != "" && (s[0] == '-' || s[0] == '+') {
		d.negative, s = s[0] == '-', s[1:]
	}
	exponent := 0
	if i := max(strings.IndexByte(s, 'e'), strings.IndexByte(s, 'E')); i >= 0 {
		var err error
		if exponent, err = strconv.Atoi(s[i+1:]); err != nil || exponent > maxExponent || exponent < -maxExponent {
			return d, false
		}
		s = s[:i]
	}
	d.whole, d.fraction, _ = strings.Cut(s, ".")
	if len(d.whole)+len(d.fraction) == 0 || !isDigits(d.whole) || !isDigits(d.fraction) {
		return d, false
	}
	if exponent != 0 {
		digits, point := d.whole+d.fraction, len(d.whole)+exponent
		digits = strings.Repeat("0", max(0, -point)) + digits + strings.Repeat("0", max(0, point-len(digits)))
		d.whole, d.fraction = digits[:max(0, point)], digits[max(0, point):]
	}
	d.whole = strings.TrimLeft(d.whole, "0")
	d.negative = d.negative && (d.whole != "" || d.trimmed().fraction != "")
	return d, true
}

func isDigits(s string) bool {
	for i := range len(s) {
		if s[i] < '0' || s[i] > '9' {
			return false
		}
	}
	return true
}

func (d decimal) trimmed() decimal {
	d.fraction = strings.TrimRight(d.fraction, "0")
	return d
}

func (d decimal) String() string {
	sign, point := "", ""
	if d.negative {
		sign = "-"
	}
	if d.whole == "" {
		d.whole = "0"
	}
	if d.fraction != "" {
		point = "."
	}
	return sign + d.whole + point + d.fraction
}

func (d decimal) int() (int64, bool) {
	if d.trimmed().fraction != "" {
		return 0, false
	}
	n, err := strconv.ParseInt(d.trimmed().String(), 10, 64)
	return n, err == nil
}

// float returns the float64 that prints as d, in the fewest digits or in as
// many as d has.
func (d decimal) float() (float64, bool) {
	f, err := strconv.ParseFloat(d.String(), 64)
	if err != nil {
		return 0, false
	}
	if n := len(d.whole) + len(d.fraction); n <= 15 {
		return f, true // a float64 holds any fifteen digits
	}
	d = d.trimmed()
	for _, digits := range []int{-1, len(d.fraction)} {
		if back, _ := parseDecimal(strconv.FormatFloat(f, 'f', digits, 64)); back.trimmed() == d {
			return f, true
		}
	}
	return f, false
}

func asDecimal(v any) (decimal, bool) {
	switch x := v.(type) {
	case bool:
		if x {
			return decimal{whole: "1"}, true
		}
		return decimal{}, true
	case int64, float64, string, json.Number:
		s, _ := text(v) // never fails for these types
		return parseDecimal(s)
	}
	return decimal{}, false
}

// special returns NaN or an infinity if v is one or spells one.
func special(v any) (float64, bool) {
	f, ok := v.(float64)
	if s, isText := v.(string); isText && s != "" && !isDigits(s[len(s)-1:]) {
		var err error
		f, err = strconv.ParseFloat(strings.TrimSpace(s), 64)
		ok = err == nil
	}
	return f, ok && (math.IsNaN(f) || math.IsInf(f, 0))
}

// finite converts a number, unless it is one that t has no form for.
func finite(t *dialect.Type, v any, convert func(*dialect.Type, any) (any, error)) (any, error) {
	if t.Finite {
		if _, ok := special(v); ok {
			return nil, errors.New("the column holds neither NaN nor an infinity")
		}
	}
	return convert(t, v)
}

// FormatFloat spells f in the fewest digits that read back as f.
func FormatFloat(f float64) string {
	switch size := math.Abs(f); {
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	case size == 0 || size >= 1e-6 && size < 1e21:
		return strconv.FormatFloat(f, 'f', -1, 64)
	}
	return strconv.FormatFloat(f, 'g', -1, 64)
}

// shortest32 returns the float64 that prints as f does: 0.1, not 0.10000000149.
func shortest32(f float32) float64 {
	wide, _ := strconv.ParseFloat(strconv.FormatFloat(float64(f), 'g', -1, 32), 64) // it was just formatted
	return wide
}

func toInt(t *dialect.Type, v any) (any, error) {
	if s, isText := v.(string); isText {
		if n, err := strconv.ParseInt(s, 10, 64); err == nil {
			v = n // as a log gives it
		}
	}
	n, ok := v.(int64)
	if !ok {
		if f, isFloat := v.(float64); isFloat && math.Abs(f) >= maxExactFloat {
			return nil, errors.New("a float64 this large may have lost digits; pass an int64 or a json.Number")
		}
		d, isNumber := asDecimal(v)
		if !isNumber || d.trimmed().fraction != "" {
			return nil, mismatch(v, "an integer")
		}
		if n, ok = d.int(); !ok {
			return nil, errors.New("the number does not fit in 64 bits")
		}
		v = n
	}
	if !fits(t, n) {
		return nil, fmt.Errorf("the number does not fit in %d bits", t.Size)
	}
	return v, nil
}

func fits(t *dialect.Type, n int64) bool {
	return t.Size <= 0 || t.Size >= 64 || n>>(t.Size-1) == n>>63
}

func toFloat(t *dialect.Type, v any) (any, error) {
	f, ok := v.(float64)
	if !ok {
		d, isNumber := asDecimal(v)
		if !isNumber {
			if f, ok = special(v); !ok {
				return nil, mismatch(v, "a number")
			}
		} else if f, ok = d.float(); !ok {
			return nil, errRounded
		}
		if s, isText := v.(string); isText && f == 0 && strings.HasPrefix(s, "-") {
			f = math.Copysign(0, -1)
		}
	}
	if t.Size != 32 || math.IsNaN(f) {
		return f, nil
	}
	short := shortest32(float32(f))
	if short != f && float64(float32(f)) != f {
		return nil, errRounded
	}
	return short, nil
}

// isFixed reports whether s is the canonical form of a positive number that t holds.
func isFixed(t *dialect.Type, s string) bool {
	whole := len(s) - t.Scale - 1
	return t.Scale > 0 && whole > 0 && whole <= t.Size-t.Scale && s[whole] == '.' && (s[0] != '0' || whole == 1) &&
		isDigits(s[:whole]) && isDigits(s[whole+1:])
}

func toDecimal(t *dialect.Type, v any) (any, error) {
	if s, ok := v.(string); ok && isFixed(t, s) {
		return v, nil
	}
	d, ok := asDecimal(v)
	if !ok {
		if f, ok := special(v); ok {
			return FormatFloat(f), nil
		}
		return nil, mismatch(v, "a number")
	}
	if t.Size == 0 {
		return d.String(), nil
	}
	significant := d.trimmed().fraction
	switch scale := max(0, t.Scale); {
	case len(significant) > scale,
		d.whole != "" && len(d.whole)-len(strings.TrimRight(d.whole, "0")) < -t.Scale:
		return nil, fmt.Errorf("%w to %d places", errRounded, t.Scale)
	case len(d.whole) > max(0, t.Size-t.Scale):
		return nil, fmt.Errorf("the column holds %d digits before the point", t.Size-t.Scale)
	case len(d.fraction) != scale:
		d.fraction = significant + strings.Repeat("0", scale-len(significant))
	}
	return d.String(), nil
}
