package sqlite_test

import (
	"testing"

	"github.com/replicate/replicate/dialect/dialecttest"
	"github.com/replicate/replicate/internal/engines"
	"github.com/replicate/replicate/internal/testdb"
)

func TestSuite(t *testing.T) {
	for name, on := range map[string]bool{"keys on": true, "keys off": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := engines.SQLite(on)
			e.Slow = !on && !testdb.Full() // large batches turn the keys off anyway
			dialecttest.Run(t, e)
		})
	}
}
