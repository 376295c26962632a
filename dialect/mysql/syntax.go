package mysql

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/sqltext"
)

// Quote implements [dialect.Syntax].
func (Dialect) Quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

func textLiteral(s string) string { return dialect.QuoteText(strings.ReplaceAll(s, `\`, `\\`)) }

func binaryLiteral(s string) string { return fmt.Sprintf("x'%x'", s) }

// From implements [dialect.Syntax].
func (d Dialect) From(t *dialect.Table) string { return d.Quote(t.Name) }

// Param implements [dialect.Syntax].
func (Dialect) Param(int) string { return "?" }

// Output implements [dialect.Syntax]. A FLOAT would be rounded to six digits, and
// what becomes of a time depends on the DSN.
func (Dialect) Output(c *dialect.Column, expr string) string {
	switch c.Type.Kind {
	case dialect.Float:
		return expr + " + 0e0"
	case dialect.Date, dialect.Time, dialect.Timestamp, dialect.Instant:
		return "CAST(" + expr + " AS CHAR)"
	default:
		if c.Base == "bit" {
			return expr + " + 0"
		}
		return expr
	}
}

var castTypes = map[dialect.Kind]string{
	dialect.Int: "SIGNED", dialect.Float: "DOUBLE", dialect.Bytes: "BINARY",
	dialect.Date: "DATE", dialect.Time: "TIME(6)", dialect.Timestamp: "DATETIME(6)", dialect.Instant: "DATETIME(6)",
}

// cast gives an expression the type of c, as far as comparing it needs.
func cast(c *dialect.Column, expr string) string {
	to := castTypes[c.Type.Kind]
	switch {
	case c.Base == "bit":
		expr, to = "CAST("+expr+" AS DECIMAL(20,0))", "UNSIGNED"
	case c.Type.Kind == dialect.Time: // MySQL takes the parameter 00:00:00.000001 for one o'clock
		expr = "CAST(" + expr + " AS CHAR)"
	case c.Type.Kind == dialect.Decimal:
		to = fmt.Sprintf("DECIMAL(%d,%d)", c.Type.Size, c.Type.Scale)
	case to == "":
		return expr
	}
	return "CAST(" + expr + " AS " + to + ")"
}

// Equal implements [dialect.Syntax].
func (Dialect) Equal(c *dialect.Column, stored, other string) string {
	// What the character set lacks would become "?".
	if charset, _, _ := strings.Cut(c.Collation.Name, "_"); charset != "" && charset != "utf8mb4" {
		stored = "HEX(CONVERT(CONVERT(" + other + " USING " + charset + ") USING utf8mb4)) = HEX(CONVERT(" + other + " USING utf8mb4)) AND " + stored
	}
	return stored + " = " + operand(c, other)
}

// operand returns an expression in the form in which c can be compared with it.
func operand(c *dialect.Column, expr string) string {
	switch {
	case c.Base == "json":
		return "CAST(" + expr + " AS JSON)"
	case c.Base == "float":
		return "CAST(" + expr + " AS FLOAT)"
	case c.Collation.Name != "":
		charset, _, _ := strings.Cut(c.Collation.Name, "_")
		return "CONVERT(" + expr + " USING " + charset + ") COLLATE " + c.Collation.Name
	}
	return expr
}

// LeftJoin implements [dialect.Syntax].
func (d Dialect) LeftJoin(t *dialect.Table, alias, condition string) string {
	return "LEFT JOIN " + d.From(t) + " " + alias + " ON " + condition
}

// Limit implements [dialect.Syntax].
func (Dialect) Limit(n int) string { return " LIMIT " + strconv.Itoa(n) }

// Lock implements [dialect.Syntax].
func (Dialect) Lock(l dialect.Lock) string {
	return [...]string{dialect.NoLock: "", dialect.KeyLock: " LOCK IN SHARE MODE", dialect.FullLock: " FOR UPDATE"}[l]
}

// arguments flattens rows. MariaDB takes no offset, and the session is in UTC.
// The shortest spelling of the largest FLOAT is out of its range.
func arguments(columns []*dialect.Column, rows [][]any) []any {
	args := sqltext.Flatten(rows)
	for i, c := range columns {
		for ; (c.Type.Kind == dialect.Instant || c.Base == "float") && i < len(args); i += len(columns) {
			switch v := args[i].(type) {
			case string:
				args[i] = strings.TrimSuffix(v, "+00:00")
			case float64:
				args[i] = float64(float32(v))
			}
		}
	}
	return args
}

// Rows implements [dialect.Syntax].
func (Dialect) Rows(columns []*dialect.Column, rows [][]any) dialect.Statement {
	b := []byte("SELECT 0 AS n")
	for i, c := range columns {
		b = fmt.Appendf(b, ", %s AS c%d", typed(c), i)
	}
	params := dialect.Join(columns, "", func(_ int, c *dialect.Column) string { return "," + typed(c) })
	for i := 1; i < len(rows); i++ {
		b = append(strconv.AppendInt(append(b, " UNION ALL SELECT "...), int64(i), 10), params...)
	}
	return dialect.Statement{SQL: string(b) + widening(columns, rows), Args: arguments(columns, rows)}
}

// typed returns a parameter for a column of a union. MariaDB would take bare text
// for a CHAR: it drops the trailing spaces, and crashes on some long values.
func typed(c *dialect.Column) string {
	if param := cast(c, "?"); param != "?" {
		return param
	}
	return "CAST(? AS CHAR CHARACTER SET utf8mb4)"
}

// widening returns an empty arm of the union that makes room for long values, if
// there are any. MySQL would cut them to the length that it guesses for a parameter.
func widening(columns []*dialect.Column, rows [][]any) string {
	const guessed = 16383
	types, long := slices.Repeat([]string{"NULL"}, len(columns)), false
	for _, row := range rows {
		for i, v := range row {
			if s, _ := v.(string); len(s) > guessed {
				types[i], long = "CAST(NULL AS CHAR(1073741823) CHARACTER SET utf8mb4)", true
			} else if b, _ := v.([]byte); len(b) > guessed {
				types[i], long = "CAST(NULL AS BINARY(1073741823))", true
			}
		}
	}
	if !long {
		return ""
	}
	return " " + onMySQL("UNION ALL SELECT 0, "+strings.Join(types, ", ")+" FROM DUAL WHERE 0")
}

// bytes returns a column's binary data, or its value as text in UTF-8, whatever
// the session's settings.
func (d Dialect) bytes(c *dialect.Column, column string) string {
	switch c.Type.Kind {
	case dialect.Bytes:
	case dialect.Instant:
		// In a MariaDB trigger, UNIX_TIMESTAMP of the zero date is NULL.
		column = fmt.Sprintf("IF(%s + 0 = 0, '0000-00-00 00:00:00', "+
			"CAST(TIMESTAMP '1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP(%[1]s) SECOND AS CHAR CHARACTER SET utf8mb4))", column)
	default:
		column = "CONVERT(" + d.Output(c, column) + " USING utf8mb4)"
	}
	return "CAST(" + column + " AS BINARY)"
}
