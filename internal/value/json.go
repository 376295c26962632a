package value

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/replicate/replicate/dialect"
)

// MarshalRow encodes a row in the format that docs/json.md describes.
func MarshalRow(row map[string]any) ([]byte, error) {
	if row == nil {
		return []byte("null"), nil
	}
	encoded := make(map[string]any, len(row))
	for name, v := range row {
		v, err := plain(v)
		if err == nil {
			encoded[name], err = encode(v, 0)
		}
		if err != nil {
			return nil, fmt.Errorf("column %q: %w", name, err)
		}
	}
	return json.Marshal(encoded)
}

func isNumber(n json.Number) bool {
	_, err := json.Marshal(n)
	return err == nil && n != ""
}

// A tag is an object with one member, for what JSON cannot express.
type tag map[string]any

// encode returns what to marshal for a plain value that lies within depth slices.
func encode(v any, depth int) (any, error) {
	switch x := v.(type) {
	case float64:
		if math.IsNaN(x) || math.IsInf(x, 0) {
			return tag{"$float": FormatFloat(x)}, nil
		}
		return json.Number(floatLiteral(x)), nil
	case json.Number:
		if !isNumber(x) {
			return nil, mismatch(string(x), "a JSON number")
		}
		if decodeNumber(x) != v {
			return tag{"$number": string(x)}, nil
		}
	case string:
		if !utf8.ValidString(x) {
			return tag{"$text": []byte(x)}, nil
		}
	case []byte:
		return tag{"$bytes": x}, nil
	case dialect.Blob:
		return tag{"$blob": append([]byte{}, x...)}, nil
	case time.Time:
		return tag{"$time": formatTime(x)}, nil
	case document:
		return encodeDocument(x.tree, depth)
	}
	return v, nil
}

// maxDepth is encoding/json's. It ends the walk of a slice that holds itself.
const maxDepth = 10_000

// encodeDocument tags each element of a slice if any needs that, and otherwise the whole.
func encodeDocument(tree any, depth int) (tag, error) {
	if depth > maxDepth {
		return nil, errors.New("the slices are nested too deeply")
	}
	var items []tag // nil until one needs a tag
	list := reflect.ValueOf(tree)
	for i := 0; list.Kind() == reflect.Slice && i < list.Len(); i++ {
		t, err := elementTag(list.Index(i).Interface(), depth+1)
		if err != nil {
			return nil, err
		}
		if t != nil {
			if items == nil {
				items = make([]tag, list.Len())
			}
			items[i] = t
		}
	}
	if items == nil {
		return tag{"$json": tree}, nil
	}
	for i, t := range items {
		if t == nil {
			items[i] = tag{"$json": list.Index(i).Interface()}
		}
	}
	return tag{"$list": items}, nil
}

// elementTag returns nil if plain JSON would give an array column the same value.
func elementTag(item any, depth int) (tag, error) {
	if raw, ok := item.(json.RawMessage); ok && raw != nil {
		return tag{"$raw": string(raw)}, nil
	}
	v, _ := plain(item) // what is no column value may still be part of a document
	encoded, err := encode(v, depth)
	if t, _ := encoded.(tag); t["$json"] == nil && t["$number"] == nil {
		return t, err
	}
	return nil, err
}

// formatTime is RFC 3339, with the seconds of an offset that has any.
func formatTime(t time.Time) string {
	layout := time.RFC3339Nano
	if _, offset := t.Zone(); offset%60 != 0 {
		layout += ":00"
	}
	if t.Year() < 0 {
		return fmt.Sprintf("%04d%s BC", 1-t.Year(), t.Format(strings.TrimPrefix(layout, "2006")))
	}
	return t.Format(layout)
}

// floatLiteral spells f so that it cannot be taken for an integer.
func floatLiteral(f float64) string {
	s := FormatFloat(f)
	if !strings.ContainsAny(s, ".e") {
		s += ".0"
	}
	return s
}

// UnmarshalRow decodes what MarshalRow wrote, or any other JSON object.
func UnmarshalRow(data []byte) (map[string]any, error) {
	var row map[string]any
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	if err := d.Decode(&row); err != nil {
		return nil, err
	}
	for name, v := range row {
		var err error
		if row[name], err = decode(v); err != nil {
			return nil, fmt.Errorf("column %q: %w", name, err)
		}
	}
	return row, nil
}

func decode(v any) (any, error) {
	switch x := v.(type) {
	case json.Number:
		return decodeNumber(x), nil
	case map[string]any:
		return decodeObject(x)
	}
	return v, nil
}

func decodeNumber(n json.Number) any {
	if i, err := n.Int64(); err == nil {
		return i
	}
	if f, err := n.Float64(); err == nil && floatLiteral(f) == string(n) {
		return f
	}
	return n
}

func decodeObject(object map[string]any) (any, error) {
	if len(object) != 1 {
		return object, nil
	}
	for name, v := range object {
		switch name {
		case "$json":
			return v, nil
		case "$list":
			return decodeList(v)
		case "$float", "$number", "$time", "$bytes", "$blob", "$text", "$raw":
			s, ok := v.(string)
			if !ok {
				return nil, fmt.Errorf("%s takes a string", name)
			}
			return decodeTagged(name, s)
		}
	}
	return object, nil
}

func decodeList(v any) (_ any, err error) {
	items, ok := v.([]any)
	if !ok {
		return nil, errors.New("$list takes an array")
	}
	for i := 0; i < len(items) && err == nil; i++ {
		items[i], err = decode(items[i])
	}
	return items, err
}

func decodeTagged(name, s string) (any, error) {
	switch name {
	case "$raw":
		return json.RawMessage(s), nil
	case "$float":
		return strconv.ParseFloat(s, 64)
	case "$number":
		if !isNumber(json.Number(s)) {
			return nil, mismatch(s, "a number")
		}
		return json.Number(s), nil
	case "$time":
		if t, err := time.Parse(time.RFC3339Nano, s); err == nil {
			return t, nil
		}
		if m, ok := parseMoment(s); ok {
			return m.Time, nil
		}
		return nil, mismatch(s, "an RFC 3339 time")
	}
	b, err := base64.StdEncoding.DecodeString(s)
	switch name {
	case "$blob":
		return dialect.Blob(b), err
	case "$text":
		return string(b), err
	}
	return b, err
}
