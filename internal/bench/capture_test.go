package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/replicate/replicate"
)

const auditSchema = `CREATE TABLE audit (id bigserial PRIMARY KEY, name text, op text, old_row jsonb, new_row jsonb);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
	INSERT INTO audit (name, op, old_row, new_row) VALUES (TG_TABLE_NAME, TG_OP, to_jsonb(OLD), to_jsonb(NEW)); RETURN NULL; END $$`

// raceCapture times the same writes on a captured shop and on an audited one.
// The function that start returns makes a round's jobs.
func raceCapture(b *testing.B, size int, start func(s *shop, ours, theirs *site) func() (func(), func())) {
	shop := newShop(fullShop)
	ours, theirs := openShop(b, onPostgres, fullShop), openShop(b, onPostgres, fullShop).exec(auditSchema)
	ours.captured()
	for _, table := range shopTables {
		theirs.exec("CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON " + table + " FOR EACH ROW EXECUTE FUNCTION audit()")
	}
	contest{"plain audit trigger", 0.9, size, "changes", 9}.race(b, start(shop, ours, theirs))
	ours.requireSame(shopTables, theirs)
}

func compareCapture(b *testing.B) {
	const insert = "INSERT INTO products SELECT n, 'SKU-' || n, 'Product ' || n, 9.99, 1000 FROM generate_series(%d, %d) n"
	for _, bulk := range []struct{ name, untimed, timed string }{
		{"bulk-insert", "", insert},
		{"bulk-update", insert, "UPDATE products SET stock = 0 WHERE id BETWEEN %d AND %d"},
		{"bulk-delete", insert, "DELETE FROM products WHERE id BETWEEN %d AND %d"},
	} {
		b.Run(bulk.name, func(b *testing.B) {
			size := scaled(10_000)
			raceCapture(b, size, func(_ *shop, ours, theirs *site) func() (func(), func()) {
				return func() (func(), func()) {
					last := ours.number("SELECT max(id) FROM products")
					job := func(s *site) func() {
						if bulk.untimed != "" {
							s.exec(fmt.Sprintf(bulk.untimed, last+1, last+size))
						}
						return func() { s.exec(fmt.Sprintf(bulk.timed, last+1, last+size)) }
					}
					return job(ours), job(theirs)
				}
			})
		})
	}
	eachWorkload(b, func(b *testing.B, mixed bool) {
		size := scaled(4000)
		raceCapture(b, size, func(s *shop, ours, theirs *site) func() (func(), func()) {
			captured, audited := pipelined.jobs(ours, 100), pipelined.jobs(theirs, 100)
			return func() (func(), func()) {
				writes := s.trade(size, mixed)
				return captured(writes), audited(writes)
			}
		})
	})
}

func compareSync(b *testing.B) {
	eachWorkload(b, func(b *testing.B, mixed bool) {
		c := contest{logical.name, 0, scaled(150_000), "changes", 1}
		if mixed {
			c.target = 1
		}
		shop := newShop(fullShop)
		from, ours, theirs := openShop(b, onPublisher, fullShop), onPostgres.open(b).define(shopSchema), openShop(b, onPostgres, fullShop)
		src := from.captured()
		a := ours.load(src)
		ours.analyzed(shopTables...)
		write, prepare := pipelined.jobs(from, sourceTransaction), logical.start(theirs, 0)
		c.race(b, func() (func(), func()) {
			writes := shop.trade(c.size, mixed)
			write(writes)() // before the peer's slot is made, so that it need not read past these
			return func() {
				_, err := replicate.Sync(b.Context(), src, a)
				check(b, err)
			}, prepare(writes)
		})
		from.requireSame(shopTables, ours, theirs)
	})
}

func measureFollow(b *testing.B) {
	each(b, []*engine{onPostgres, onSQLite}, func(b *testing.B, e *engine) {
		b.Run("busy", func(b *testing.B) { followDelay(b, e, scaled(100)**rounds, 0, 10*time.Millisecond) })
		b.Run("idle", func(b *testing.B) { followDelay(b, e, scaled(7)**rounds, 200*time.Millisecond, 100*time.Millisecond) })
	})
}

// followDelay times single rows from the source's commit until the target shows
// them. The pause before each has a random part, to fall anywhere between two polls.
func followDelay(b *testing.B, e *engine, commits int, pause, random time.Duration) {
	shop := newShop(smallShop)
	from, to := openShop(b, e, smallShop), e.open(b)
	src := from.captured()
	a := to.load(src)
	ctx, stop := context.WithCancel(b.Context())
	ended := make(chan error, 1)
	go func() { ended <- replicate.Follow(ctx, src, a, replicate.FollowConfig{}) }()
	defer func() {
		if stop(); !errors.Is(<-ended, context.Canceled) {
			b.Error("Follow ended before it was stopped")
		}
	}()
	commit := preparedPerRow.at(from)
	delays := make([]time.Duration, commits)
	for i := range delays {
		time.Sleep(pause + rand.N(random))
		commit([]write{shop.customer()})
		start := time.Now()
		to.await(fmt.Sprint("SELECT count(*) FROM customers WHERE id = ", shop.customers), 500*time.Microsecond)
		delays[i] = time.Since(start)
	}
	from.requireSame(shopTables, to)
	work := count(commits, "commits")
	gauge{"delay, median", work, "ms", 0}.record(b, milliseconds(median(delays)))
	gauge{"delay, 95th percentile", work, "ms", 0}.record(b, milliseconds(quantile(delays, 0.95)))
}
