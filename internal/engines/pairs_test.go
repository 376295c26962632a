package engines_test

import (
	"testing"

	"github.com/replicate/replicate/dialect/dialecttest"
	"github.com/replicate/replicate/internal/engines"
	"github.com/replicate/replicate/internal/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

var all = map[string]dialecttest.Engine{
	"sqlite": engines.SQLite(true), "postgres": engines.Postgres("pgx", testdb.Plain), "mysql": engines.MySQL(), "firebird": engines.Firebird(),
}

func TestPairs(t *testing.T) {
	for from, source := range all {
		for to, target := range all {
			if from != to {
				t.Run(from+" to "+to, func(t *testing.T) {
					if !testdb.Full() && from != "postgres" && to != "postgres" {
						t.Skip("runs with REPLICATE_FULL=1")
					}
					t.Parallel()
					dialecttest.RunPair(t, source, target)
				})
			}
		}
	}
}
