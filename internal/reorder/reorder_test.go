package reorder_test

import (
	"testing"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/internal/fixture"
)

func TestUpdateThatNamesNoRowIsAnError(t *testing.T) {
	g := fixture.SQLite(t, "CREATE TABLE heap (n real); CREATE TABLE keyed (id integer PRIMARY KEY, n real)").Graph()
	unfit := replicate.Row{"n": []int{1}}
	for _, c := range []replicate.Change{fixture.Update("heap", nil, unfit), fixture.Update("keyed", replicate.Row{"unknown": 1}, unfit)} {
		_, err := g.Sort([]replicate.Change{c})
		fixture.Fails(t, err, "change 0")
	}
}
