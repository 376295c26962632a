package bench

import (
	"flag"
	"strings"
	"testing"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/dialect/firebird"
	"github.com/replicate/replicate/dialect/mysql"
	"github.com/replicate/replicate/dialect/postgres"
	"github.com/replicate/replicate/dialect/sqlite"
	"github.com/replicate/replicate/internal/testdb"
)

var postgresDriver = flag.String("driver", "pgx", "the library's PostgreSQL driver: pgx, or postgres for lib/pq")

// An engine is a kind of database, as one role sees it.
type engine struct {
	name    string
	dialect dialect.Dialect
	// create makes an empty database.
	create func(*testing.B) (driver, dsn string)
	// types rewrites a schema's column types, where the engine spells them otherwise.
	types *strings.Replacer
	// analyze refreshes the statistics of the table %s. It is empty if there is no need.
	analyze string
	// numbered says that placeholders are $1, $2 and so on.
	numbered bool
}

var (
	onPostgres = postgresEngine("postgres", testdb.Superuser, mainServer)
	onPlain    = postgresEngine("pgplain", testdb.Plain, mainServer)
	// onPublisher has its own server, so that logical decoding need not read past
	// what the targets write.
	onPublisher = postgresEngine("publisher", testdb.Superuser, postgresServer("wal_level=logical"))
	onSQLite    = &engine{
		name: "sqlite", dialect: sqlite.Dialect{}, types: strings.NewReplacer(" uuid", " char(36)"),
		create: func(b *testing.B) (string, string) {
			return "sqlite", "file:" + b.TempDir() + "/bench.db?_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)&_pragma=synchronous(normal)&_pragma=foreign_keys(1)"
		},
	}
	onMySQL = &engine{
		name: "mysql", dialect: mysql.Dialect{}, analyze: "ANALYZE TABLE %s",
		types: strings.NewReplacer(" uuid", " char(36)", " blob", " longblob", " timestamp", " datetime"),
		create: func(b *testing.B) (string, string) {
			return "mysql", mysqlServer(b).DSN(mysqlServer(b).Database(b))
		},
	}
	onFirebird = &engine{
		name: "firebird", dialect: firebird.Dialect{}, types: strings.NewReplacer(" uuid", " char(36)"),
		create: func(b *testing.B) (string, string) {
			return "firebirdsql", firebirdServer(b).DSN(firebirdServer(b).Database(b), "SYSDBA")
		},
	}

	engines = []*engine{onPostgres, onPlain, onSQLite, onMySQL, onFirebird}

	// The short retry interval lets a subscription's worker start at once.
	mainServer  = postgresServer("wal_retrieve_retry_interval=10ms")
	mysqlServer = lazily(func(tb testing.TB) *testdb.MySQL {
		return testdb.NewMySQL(tb, "--innodb-buffer-pool-size=1G", "--innodb-log-file-size=512M", "--skip-log-bin")
	})
	firebirdServer = lazily(testdb.NewFirebird)
)

// lasting keeps a server up until the process ends.
type lasting struct{ testing.TB }

func (lasting) Cleanup(func()) {}

// lazily returns a server that starts at its first use.
func lazily[Server any](start func(testing.TB) *Server) func(*testing.B) *Server {
	var server *Server
	return func(b *testing.B) *Server {
		if server == nil {
			server = start(lasting{b})
		}
		return server
	}
}

// postgresServer does no upkeep in the background, which would charge one side for
// the other's writes. Like a server that has run for a while, it has WAL files to reuse:
// making one would stall whichever side filled the last.
func postgresServer(setting string) func(*testing.B) *testdb.Postgres {
	return lazily(func(tb testing.TB) *testdb.Postgres {
		server := testdb.NewPostgres(tb, setting, "shared_buffers=1GB", "min_wal_size=8GB", "max_wal_size=8GB", "checkpoint_timeout=1h",
			"autovacuum=off", "max_locks_per_transaction=256")
		server.Script(tb, "postgres", strings.Repeat("SELECT pg_current_xact_id(); SELECT pg_switch_wal();\n", 48))
		return server
	})
}

func postgresEngine(name, role string, server func(*testing.B) *testdb.Postgres) *engine {
	return &engine{
		name: name, dialect: postgres.Dialect{}, types: strings.NewReplacer(" blob", " bytea"), analyze: "VACUUM ANALYZE %s", numbered: true,
		create: func(b *testing.B) (string, string) {
			server(b).Script(b, "postgres", "CHECKPOINT") // frees the WAL files
			return *postgresDriver, server(b).DSN(server(b).Database(b), role)
		},
	}
}

// each runs a sub-benchmark on each engine.
func each(b *testing.B, engines []*engine, run func(*testing.B, *engine)) {
	for _, e := range engines {
		b.Run(e.name, func(b *testing.B) { run(b, e) })
	}
}
