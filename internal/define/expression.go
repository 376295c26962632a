package define

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/value"
)

// Only expressions that mean the same on every engine are carried across:
// constants, the present time, and comparisons of columns with constants.

const (
	stringLiteral = `'(?:[^'\\]|'')*'`
	numberLiteral = `-?\d+(?:\.\d+)?`
	// cast is how PostgreSQL spells the type of a constant.
	cast = `::(?:"[^"]+"|[\w.]+)(?: varying| precision| with(?:out)? time zone)?(?:\[\])?`
)

var (
	constant = regexp.MustCompile(`(?i)^\(*(` + stringLiteral + `|` + numberLiteral + `|true|false|null)\)*(?:` + cast + `)*\)*$`)
	present  = regexp.MustCompile(`(?i)^\(*(?:now\(\)|(?:current_|local)(?:timestamp|date|time)(?:\(\d?\))?|` +
		`(?:datetime|date|time)\('now'\)|\(?'now'(?:::text\))?(?:::date)?)\)*$`)
	word = regexp.MustCompile(`\s*(?:` + cast + `|(` + stringLiteral + `|` + numberLiteral + `|(?:"[^"]*")+|` + "(?:`[^`]*`)+" + `|\[[^\]]+\]|\w+|[<>!]=|<>|\S))`)
)

func portableDefault(expression string, t *dialect.Type) (string, bool) {
	if present.MatchString(expression) {
		keyword, ok := map[dialect.Kind]string{
			dialect.Date: "CURRENT_DATE", dialect.Time: "CURRENT_TIME", dialect.Timestamp: "CURRENT_TIMESTAMP", dialect.Instant: "CURRENT_TIMESTAMP",
		}[t.Kind]
		return keyword, ok
	}
	m := constant.FindStringSubmatch(expression)
	if m == nil {
		return "", false
	}
	if strings.EqualFold(m[1], "null") {
		return "", true
	}
	return literal(m[1], t)
}

// literal spells a constant as a value of t.
func literal(text string, t *dialect.Type) (string, bool) {
	var v any = json.Number(text)
	if text[0] == '\'' {
		v = strings.ReplaceAll(text[1:len(text)-1], "''", "'")
	} else if b, err := strconv.ParseBool(strings.ToLower(text)); err == nil && len(text) > 1 {
		v = b
	}
	v, err := value.Convert(t, v)
	switch x := v.(type) {
	case string:
		return dialect.QuoteText(x), true
	case []byte:
		return "", false
	}
	return string(value.AppendScalar(nil, v)), err == nil
}

var (
	equalities = []string{"=", "<>", "!=", "AND", "OR", "NOT", "IS", "NULL", "IN", "(", ")", ","}
	orderings  = []string{"<", "<=", ">", ">=", "BETWEEN"}
)

// condition respells a condition for the target, if it is portable.
func (tr *translation) condition(expression string) (string, bool) {
	var (
		words  []string
		column *dialect.Column // the last one named, which constants are compared with
	)
	for _, m := range word.FindAllStringSubmatch(expression, -1) {
		text, upper := m[1], strings.ToUpper(m[1])
		c, unknown := tr.from.Column(unquote(text))
		switch {
		case text == "": // a cast
			continue
		case slices.Contains(equalities, upper):
		case slices.Contains(orderings, upper):
			// Text sorts by collation, and some decimals are kept as text.
			if column == nil || column.Type.Kind == dialect.Text || column.Type.Affinity == dialect.TextAffinity {
				return "", false
			}
		case constant.MatchString(text):
			ok := column != nil
			if ok {
				text, ok = literal(text, &column.Type)
			}
			if !ok {
				return "", false
			}
		case unknown == nil && tr.from.Columns[c].Collation == dialect.Collation{}:
			column = &tr.to.Columns[c]
			text = tr.Dialect.Quote(column.Name)
		default:
			return "", false
		}
		words = append(words, text)
	}
	return strings.Join(words, " "), true
}

// unquote returns the name that a word stands for.
func unquote(word string) string {
	if len(word) < 2 || !strings.ContainsAny(word[:1], "\"`[") {
		return word
	}
	end := word[len(word)-1:]
	return strings.ReplaceAll(word[1:len(word)-1], end+end, end)
}
