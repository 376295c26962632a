package state

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"strings"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/internal/sqltext"
	"github.com/replicate/replicate/internal/store"
)

// Get returns a setting, or "" if there is none.
func Get(ctx context.Context, tx *store.Tx, name string) (value string, err error) {
	err = sqltext.Scan(ctx, tx, SQL(tx.Dialect, "SELECT {value} FROM {replicate_state} WHERE {name} = ?", name), &value)
	if errors.Is(err, sql.ErrNoRows) {
		return "", nil
	}
	return value, err
}

// Set stores a setting, or with an empty value removes it.
func Set(ctx context.Context, tx *store.Tx, name, value string) error {
	if value != "" {
		if changed, err := Exec(ctx, tx, "UPDATE {replicate_state} SET {value} = ? WHERE {name} = ?", value, name); changed > 0 || err != nil {
			return err
		}
	}
	_, err := Exec(ctx, tx, "DELETE FROM {replicate_state} WHERE {name} = ?", name)
	if err == nil && value != "" {
		_, err = Exec(ctx, tx, "INSERT INTO {replicate_state} ({name}, {value}) VALUES (?, ?)", name, value)
	}
	return err
}

// Peek is Get in a transaction of its own, for a database that may have no settings.
func (k *Keeper) Peek(ctx context.Context, name string) (value string, err error) {
	err = k.db.Run(ctx, store.Options{Snapshot: true}, func(tx *store.Tx) error {
		has, err := k.Has(ctx, tx, Settings)
		if has {
			value, err = Get(ctx, tx, name)
		}
		return err
	})
	return value, err
}

// Name returns the database's stored name. If it has none, it stores preferred,
// or failing that a random one.
func (k *Keeper) Name(ctx context.Context, preferred string) (name string, err error) {
	if name, err = k.Peek(ctx, "name"); name != "" || err != nil {
		return name, err
	}
	if err := k.Need(ctx, store.Scope{}); err != nil {
		return "", err
	}
	err = k.db.Run(ctx, store.Options{}, func(tx *store.Tx) error {
		_, err := Exec(ctx, tx, "INSERT INTO {replicate_state} ({name}, {value}) VALUES ('name', ?)", cmp.Or(preferred, strings.ToLower(rand.Text())))
		return err
	})
	if err != nil && k.db.Dialect.Classify(err) != dialect.UniqueViolation {
		return "", err
	}
	return k.Peek(ctx, "name")
}

// GetJSON returns a setting that holds JSON, or the zero value if there is none.
func GetJSON[T any](ctx context.Context, tx *store.Tx, name string) (T, error) {
	return decode[T](Get(ctx, tx, name))
}

// PeekJSON is to GetJSON what Peek is to Get.
func PeekJSON[T any](ctx context.Context, k *Keeper, name string) (T, error) {
	return decode[T](k.Peek(ctx, name))
}

func decode[T any](text string, failure error) (v T, err error) {
	if failure != nil || text == "" {
		return v, failure
	}
	err = json.Unmarshal([]byte(text), &v)
	return v, err
}

// SetJSON stores a setting as JSON.
func SetJSON[T any](ctx context.Context, tx *store.Tx, name string, v T) error {
	text, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return Set(ctx, tx, name, string(text))
}
