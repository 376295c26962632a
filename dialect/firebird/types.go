package firebird

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/define"
)

const (
	// These two are values of Column.Base.
	array, blob = "ARRAY", "BLOB"

	binaryBlob = "BLOB SUB_TYPE BINARY"
	utf8Blob   = "BLOB SUB_TYPE TEXT CHARACTER SET UTF8"

	// maxString is the most bytes in a VARCHAR, and UTF8 takes four to a character.
	maxString = 32765
)

// A field is a type as RDB$FIELDS describes it.
type field struct {
	Code, SubType, Length, Digits, Scale int
	Charset                              string
}

// The codes of RDB$FIELD_TYPE.
const (
	smallintCode, integerCode, bigintCode = 7, 8, 16
	floatCode, doubleCode                 = 10, 27
	dateCode, timeCode, timestampCode     = 12, 13, 35
	charCode, varcharCode, blobCode       = 14, 37, 261
	booleanCode                           = 23
)

var plainTypes = map[int]dialect.Column{
	smallintCode:  {Base: "SMALLINT", Type: dialect.Type{Kind: dialect.Int, Size: 16}},
	integerCode:   {Base: "INTEGER", Type: dialect.Type{Kind: dialect.Int, Size: 32}},
	bigintCode:    {Base: "BIGINT", Type: dialect.Type{Kind: dialect.Int, Size: 64}},
	floatCode:     {Base: "FLOAT", Type: dialect.Type{Kind: dialect.Float, Size: 32, Finite: true}},
	doubleCode:    {Base: "DOUBLE PRECISION", Type: dialect.Type{Kind: dialect.Float, Size: 64, Finite: true}},
	dateCode:      {Base: "DATE", Type: dialect.Type{Kind: dialect.Date, Finite: true}},
	timeCode:      {Base: "TIME", Type: dialect.Type{Kind: dialect.Time, Scale: 4, Finite: true}},
	timestampCode: {Base: "TIMESTAMP", Type: dialect.Type{Kind: dialect.Timestamp, Scale: 4, Finite: true}},
	booleanCode:   {Base: "BOOLEAN", Type: dialect.Type{Kind: dialect.Bool}},
}

// decimalDigits holds, by the integer that stores a NUMERIC, the most digits that
// can be declared. The integer holds some values with one more, and Firebird
// takes them whatever was declared.
var decimalDigits = map[int]int{smallintCode: 4, integerCode: 9, bigintCode: 18}

// column returns a column of that type, with an empty Base if it is not known.
func (f field) column() dialect.Column {
	c := plainTypes[f.Code]
	c.Declared = c.Base
	switch most := decimalDigits[f.Code]; {
	case most > 0 && (f.SubType > 0 || f.Scale > 0):
		c.Base, c.Type = "NUMERIC", dialect.Type{Kind: dialect.Decimal, Size: most + 1, Scale: f.Scale, Finite: true}
		if f.SubType == 2 {
			c.Base = "DECIMAL"
		}
		c.Declared = fmt.Sprintf("%s(%d,%d)", c.Base, max(cmp.Or(f.Digits, most), f.Scale), f.Scale)
	case f.Code == charCode, f.Code == varcharCode:
		c.Base, c.Type = "VARCHAR", dialect.Type{Kind: dialect.Text, Size: f.Length, Padded: f.Code == charCode}
		if f.Code == charCode {
			c.Base = "CHAR"
		}
		if f.Charset == "OCTETS" {
			c.Type.Kind = dialect.Bytes
		}
		c.Declared = fmt.Sprintf("%s(%d) CHARACTER SET %s", c.Base, f.Length, f.Charset)
	case f.Code == blobCode && f.SubType == 1 && f.Charset != "OCTETS":
		c.Base, c.Declared, c.Type.Kind = blob, "BLOB SUB_TYPE TEXT CHARACTER SET "+f.Charset, dialect.Text
	case f.Code == blobCode && f.SubType < 0:
		c.Base, c.Declared, c.Type.Kind = blob, fmt.Sprint("BLOB SUB_TYPE ", f.SubType), dialect.Bytes
	case f.Code == blobCode:
		c.Base, c.Declared, c.Type.Kind = blob, binaryBlob, dialect.Bytes
	}
	return c
}

// transliterated reports whether c holds text that is not stored as it is sent.
func transliterated(c *dialect.Column) bool {
	return c.Type.Kind == dialect.Text && !strings.HasSuffix(c.Declared, " UTF8") && !strings.HasSuffix(c.Declared, " NONE")
}

// Column implements [dialect.Definer].
func (Dialect) Column(t dialect.Type, key bool) dialect.Column { return fieldFor(t, key).column() }

func fieldFor(t dialect.Type, key bool) field {
	switch t.Kind {
	case dialect.Bool:
		return field{Code: booleanCode}
	case dialect.Int:
		return field{Code: define.Integer(t, smallintCode, integerCode, bigintCode)}
	case dialect.Float:
		if t.Size == 32 {
			return field{Code: floatCode}
		}
		return field{Code: doubleCode}
	case dialect.Decimal:
		return decimalField(t, key)
	case dialect.Date:
		return field{Code: dateCode}
	case dialect.Time:
		return field{Code: timeCode}
	case dialect.Timestamp, dialect.Instant:
		return field{Code: timestampCode}
	case dialect.UUID:
		return stringField(36, "UTF8", key)
	case dialect.Bytes:
		return stringField(t.Size, "OCTETS", key)
	case dialect.Text:
		return stringField(t.Size, "UTF8", key)
	default:
		return stringField(0, "UTF8", key)
	}
}

// decimalField keeps as text the numbers that 64 bits cannot hold.
func decimalField(t dialect.Type, key bool) field {
	if t.Size > 0 && t.Scale >= 0 && t.Scale <= t.Size {
		for _, code := range []int{smallintCode, integerCode, bigintCode} {
			// The second case is how this dialect describes its widest.
			if most := decimalDigits[code]; t.Size <= most || code == bigintCode && t.Size == most+1 && t.Finite {
				return field{Code: code, SubType: 1, Digits: min(t.Size, most), Scale: t.Scale}
			}
		}
		return stringField(t.Size+len("-0."), "UTF8", key)
	}
	return stringField(255, "UTF8", key)
}

// stringField keeps long values in blobs, since a row holds 64 KB. A blob cannot
// be a key, and an index on the smallest pages holds about 250 characters.
func stringField(size int, charset string, key bool) field {
	const usualKey, longestKey, longest = 190, 250, 1024
	switch {
	case key:
		size = min(cmp.Or(size, usualKey), longestKey)
	case size == 0 || size > longest:
		return field{Code: blobCode, SubType: 1, Charset: charset}
	}
	return field{Code: varcharCode, Length: size, Charset: charset}
}

// rowBytes is a little under the 64 KB that a row holds.
const rowBytes = 65_000

// inRow returns about the most bytes that a column takes in a row, with its alignment.
func inRow(c *dialect.Column) int {
	switch {
	case c.Base != "VARCHAR" && c.Base != "CHAR":
		return 8
	case strings.HasSuffix(c.Declared, " UTF8"):
		return 4*c.Type.Size + 8
	}
	return c.Type.Size + 8
}
