package replicate_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/google/go-cmp/cmp"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/dialect/sqlite"
)

// A child may precede its parent, and a batch with positions is applied once.
func ExampleApplier_Apply() {
	ctx, db := context.Background(), open(shop)
	dst := must(replicate.NewApplier(ctx, db, sqlite.Dialect{}, replicate.ApplierConfig{}))

	batch := replicate.Batch{Source: "till", From: 0, To: 3, Changes: []replicate.Change{
		{Table: "orders", Op: replicate.Insert, New: replicate.Row{"id": 10, "customer_id": 1}},
		{Table: "customer", Op: replicate.Insert, New: replicate.Row{"id": 1, "name": "A."}},
		{Table: "customer", Op: replicate.Update, New: replicate.Row{"id": 1, "name": "Ada"}},
	}}
	fmt.Println("applied:", must(dst.Apply(ctx, batch)).Applied)
	fmt.Println("already applied:", must(dst.Apply(ctx, batch)).AlreadyApplied)
	fmt.Println("position:", must(dst.Position(ctx, "till")))
	show(db, "SELECT orders.id, name FROM orders JOIN customer ON customer.id = customer_id")
	// Output:
	// applied: 3
	// already applied: true
	// position: 3
	// 10 Ada
}

// The replicated rows and a message about them commit together, or neither does.
func ExampleApplier_ApplyTx() {
	ctx, db := context.Background(), open(shop, "CREATE TABLE outbox (message TEXT)")
	dst := must(replicate.NewApplier(ctx, db, sqlite.Dialect{}, replicate.ApplierConfig{}))

	deliver := func(batch replicate.Batch) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }() // does nothing after Commit
		result, err := dst.ApplyTx(ctx, tx, batch)
		if err != nil || result.AlreadyApplied {
			return err
		}
		if _, err := tx.ExecContext(ctx, "INSERT INTO outbox VALUES (?)", fmt.Sprint("reached ", batch.To)); err != nil {
			return err
		}
		return tx.Commit()
	}
	batch := replicate.Batch{Source: "till", To: 1, Changes: []replicate.Change{
		{Table: "customer", Op: replicate.Insert, New: replicate.Row{"id": 1, "name": "Ada"}},
	}}
	check(deliver(batch))
	check(deliver(batch))
	show(db, "SELECT name, message FROM customer, outbox")
	// Output: Ada reached 1
}

// A service drains its outbox. The rows, the position and the removal of the
// entries commit together.
func ExampleApplier_PositionTx() {
	ctx, db := context.Background(), open(shop, "CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, change TEXT)")
	dst := newApplier(db)
	for _, c := range []replicate.Change{
		{Table: "orders", Op: replicate.Insert, New: replicate.Row{"id": 10, "customer_id": 1}},
		{Table: "customer", Op: replicate.Insert, New: replicate.Row{"id": 1, "name": "Ada"}},
	} {
		must(db.Exec("INSERT INTO outbox (change) VALUES (?)", string(must(json.Marshal(c)))))
	}

	tx := must(db.BeginTx(ctx, nil))
	defer func() { _ = tx.Rollback() }() // does nothing after Commit
	from := must(dst.PositionTx(ctx, tx, "outbox"))
	batch := replicate.Batch{Source: "outbox", From: from, To: from}
	entries := must(tx.QueryContext(ctx, "SELECT id, change FROM outbox WHERE id > ? ORDER BY id", from))
	defer entries.Close()
	for entries.Next() {
		var (
			text   []byte
			change replicate.Change
		)
		check(entries.Scan(&batch.To, &text))
		check(json.Unmarshal(text, &change))
		batch.Changes = append(batch.Changes, change)
	}
	check(entries.Err())
	result := must(dst.ApplyTx(ctx, tx, batch))
	must(tx.ExecContext(ctx, "DELETE FROM outbox WHERE id <= ?", batch.To))
	check(tx.Commit())

	fmt.Println("applied:", result.Applied, "position:", must(dst.Position(ctx, "outbox")))
	// Output: applied: 2 position: 2
}

// One request brings the missing customer and the customer who referred her.
func ExampleConflictHandler() {
	ctx, from, to := context.Background(), open(shop, shopRows), open(shop)
	src := must(replicate.NewSource(ctx, from, sqlite.Dialect{}, replicate.SourceConfig{}))
	dst := must(replicate.NewApplier(ctx, to, sqlite.Dialect{}, replicate.ApplierConfig{
		Conflicts: replicate.ConflictHandler{
			RequestMissing: func(ctx context.Context, r replicate.Request) (replicate.Response, error) {
				fmt.Println("missing:", r.Missing)
				return src.Answer(ctx, r)
			},
		},
	}))

	result := must(dst.Apply(ctx, replicate.Batch{Changes: []replicate.Change{
		{Table: "orders", Op: replicate.Insert, New: replicate.Row{"id": 11, "customer_id": 2}},
	}}))
	fmt.Println("healed:", result.Healed)
	show(to, "SELECT id, name FROM customer ORDER BY id")
	// Output:
	// missing: [customer(id=2)]
	// healed: 2
	// 1 Ada
	// 2 Grace
}

// A skipped change is kept in the target until it is dismissed.
func ExampleApplier_Conflicts() {
	ctx := context.Background()
	dst := must(replicate.NewApplier(ctx, open(shop), sqlite.Dialect{}, replicate.ApplierConfig{
		Conflicts: replicate.ConflictHandler{
			Resolve: func(_ context.Context, c *replicate.Conflict) replicate.Resolution {
				if c.Kind == replicate.MissingParent {
					return replicate.Skip
				}
				return replicate.Fail
			},
		},
	}))

	result := must(dst.Apply(ctx, replicate.Batch{Changes: []replicate.Change{
		{Table: "customer", Op: replicate.Insert, New: replicate.Row{"id": 1, "name": "Ada"}},
		{Table: "orders", Op: replicate.Insert, New: replicate.Row{"id": 10, "customer_id": 99}},
	}}))
	fmt.Println("applied:", result.Applied, "lacking:", result.Skipped[0].Missing)
	for _, c := range must(dst.Conflicts(ctx)) {
		fmt.Println(c.Kind, "in", c.Change.Table, c.Change.New)
		check(dst.Dismiss(ctx, c.ID))
	}
	// Output:
	// applied: 1 lacking: [customer(id=99)]
	// missing parent in orders map[customer_id:99 id:10]
}

// A loop that writes with its own SQL heals after a failure, and tries again.
func ExampleApplier_Heal() {
	ctx, from, to := context.Background(), open(shop, shopRows), open(shop)
	src := must(replicate.NewSource(ctx, from, sqlite.Dialect{}, replicate.SourceConfig{}))
	dst := must(replicate.NewApplier(ctx, to, sqlite.Dialect{}, replicate.ApplierConfig{
		Conflicts: replicate.ConflictHandler{RequestMissing: src.Answer},
	}))

	write := func(order replicate.Row) error {
		_, err := to.ExecContext(ctx, "INSERT INTO orders VALUES (?, ?)", order["id"], order["customer_id"])
		return err
	}
	for _, order := range []replicate.Row{{"id": 11, "customer_id": 2}, {"id": 12, "customer_id": 99}} {
		if cause := write(order); cause != nil {
			result := must(dst.Heal(ctx, replicate.Change{Table: "orders", Op: replicate.Insert, New: order}, cause))
			if len(result.Skipped) > 0 {
				fmt.Println("order", order["id"], "is gone from the source")
				continue
			}
			fmt.Println("order", order["id"], "needed", result.Healed, "rows")
			check(write(order))
		}
	}
	show(to, "SELECT * FROM orders")
	// Output:
	// order 11 needed 2 rows
	// order 12 is gone from the source
	// 11 2
}

// A sync loop by hand. The target stores the position with the rows, so the loop
// can be killed anywhere; the source prunes only what has been acknowledged.
func ExampleSource_Read() {
	ctx, from, to := context.Background(), open(shop), open(shop)
	src, dst := newSource(from), newApplier(to)
	check(src.Install(ctx))
	must(from.Exec(shopRows))

	consumer := must(dst.Name(ctx))
	for {
		position := must(dst.Position(ctx, src.Name()))
		check(src.Ack(ctx, consumer, position))
		batch := must(src.Read(ctx, consumer, position, 1000))
		if batch.To == batch.From {
			break
		}
		fmt.Println("applied:", must(dst.Apply(ctx, batch)).Applied)
	}
	fmt.Println("left in the log:", must(src.Status(ctx)).Entries)
	// Output:
	// applied: 5
	// left in the log: 0
}

// Changes, requests and results are plain data, so a unit test compares them with
// cmp.Diff and no options. Integers from a Source are int64.
func Example_unitTest() {
	ctx, db := context.Background(), open(shop, shopRows)
	src := newSource(db)
	check(src.Install(ctx))

	must(db.Exec("UPDATE orders SET customer_id = 3 WHERE id = 10")) // the code under test

	want := []replicate.Change{{
		Table: "orders", Op: replicate.Update,
		Old: replicate.Row{"id": int64(10), "customer_id": int64(1)},
		New: replicate.Row{"id": int64(10), "customer_id": int64(3)},
	}}
	got := must(src.Read(ctx, "test", 0, 0)).Changes
	fmt.Printf("diff: %q\n", cmp.Diff(want, got))
	// Output: diff: ""
}

// The target starts with no tables.
func ExampleLoad() {
	ctx, from, to := context.Background(), open(shop, shopRows, "CREATE VIEW names AS SELECT name FROM customer"), open()
	src, dst := newSource(from), newApplier(to)

	result := must(replicate.Load(ctx, src, dst, replicate.LoadConfig{
		Progress: func(p replicate.Progress) { fmt.Printf("%d/%d %s\n", p.Done, p.Total, p.Table) },
	}))
	fmt.Println("created:", result.Created)
	fmt.Println("omitted:", result.Omitted)
	// Output:
	// 3/5 customer
	// 5/5 orders
	// created: [customer orders]
	// omitted: [view names]
}

func ExampleVerify() {
	ctx, from, to := context.Background(), open(shop, shopRows), open(shop, shopRows)
	src, dst := newSource(from), newApplier(to)
	must(to.Exec("UPDATE customer SET name = 'Eve' WHERE id = 3; DELETE FROM orders WHERE id = 10"))

	fmt.Println(must(replicate.Verify(ctx, src, dst, replicate.VerifyConfig{Repair: true})))
	fmt.Println(must(replicate.Verify(ctx, src, dst, replicate.VerifyConfig{})))
	// Output:
	// repaired: 5 rows in 2 tables
	// customer: 0 missing, 0 extra, 1 different, 0 orphaned
	//   different customer(id=3) name
	// orders: 1 missing, 0 extra, 0 different, 0 orphaned
	//   missing   orders(id=10)
	// equal: 5 rows in 2 tables
}

// Install comes before Load, so that no write falls between the two.
func ExampleSync() {
	ctx, from, to := context.Background(), open(shop, shopRows), open()
	src, dst := newSource(from), newApplier(to)
	check(src.Install(ctx))
	must(replicate.Load(ctx, src, dst, replicate.LoadConfig{}))

	must(to.Exec("DELETE FROM customer WHERE id = 3")) // the target drifts
	must(from.Exec("INSERT INTO orders VALUES (12, 3)"))

	result := must(replicate.Sync(ctx, src, dst))
	fmt.Println("applied:", result.Applied, "healed:", result.Healed)
	// Output: applied: 1 healed: 1
}

func ExampleFollow() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	from, to := open(shop, shopRows), open()
	src, dst := newSource(from), newApplier(to)
	check(src.Install(ctx))
	must(replicate.Load(ctx, src, dst, replicate.LoadConfig{}))

	must(from.Exec("UPDATE customer SET name = 'Ada L.' WHERE id = 1"))
	err := replicate.Follow(ctx, src, dst, replicate.FollowConfig{
		OnBatch: func(r replicate.Result, _ int64) {
			fmt.Println("applied:", r.Applied)
			stop() // a service would run until it is shut down
		},
	})
	fmt.Println("stopped:", errors.Is(err, context.Canceled))
	// Output:
	// applied: 1
	// stopped: true
}

// The log is kept for a consumer that has gone away, until it is forgotten.
func ExampleSource_Status() {
	ctx, db := context.Background(), open(shop)
	src := newSource(db)
	check(src.Install(ctx))
	must(db.Exec(shopRows))
	must(src.Read(ctx, "gone", 0, 0))
	check(src.Ack(ctx, "indexer", must(src.Read(ctx, "indexer", 0, 0)).To))

	for _, c := range must(src.Status(ctx)).Consumers {
		fmt.Println(c.Name, "lags by", c.Lag)
	}
	check(src.Forget(ctx, "gone"))
	fmt.Println("left in the log:", must(src.Status(ctx)).Entries)
	// Output:
	// gone lags by 5
	// indexer lags by 0
	// left in the log: 0
}

func ExampleInspect() {
	g := must(replicate.Inspect(context.Background(), open(shop), sqlite.Dialect{}))
	fmt.Println("order:", g.Order(), "cycles:", g.Cycles())
	for _, fk := range g.Parents("orders") {
		fmt.Println(fk.Columns, "->", fk.Parent, fk.ParentColumns, "on delete", fk.OnDelete)
	}
	fmt.Print(g.Mermaid())
	// Output:
	// order: [customer orders] cycles: [[customer]]
	// [customer_id] -> customer [id] on delete CASCADE
	// flowchart BT
	//     t0["customer"]
	//     t1["orders"]
	//     t0 -->|"referrer_id"| t0
	//     t1 -->|"customer_id"| t0
}

// Two customers who referred each other become two inserts and an update.
func ExampleGraph_Sort() {
	g := must(replicate.Inspect(context.Background(), open(shop), sqlite.Dialect{}))
	for _, c := range must(g.Sort([]replicate.Change{
		{Table: "orders", Op: replicate.Insert, New: replicate.Row{"id": 10, "customer_id": 1}},
		{Table: "customer", Op: replicate.Insert, New: replicate.Row{"id": 1, "referrer_id": 2}},
		{Table: "customer", Op: replicate.Insert, New: replicate.Row{"id": 2, "referrer_id": 1}},
	})) {
		fmt.Println(c.Op, c.Table, c.New)
	}
	// Output:
	// insert customer map[id:1 referrer_id:<nil>]
	// insert orders map[customer_id:1 id:10]
	// insert customer map[id:2 referrer_id:1]
	// update customer map[id:1 referrer_id:2]
}

// On the source, a transform also covers what is captured, healed and verified.
func ExampleTransform() {
	ctx, from, to := context.Background(), open(shop, shopRows), open()
	src := must(replicate.NewSource(ctx, from, sqlite.Dialect{}, replicate.SourceConfig{
		Transform: func(_ context.Context, table string, row replicate.Row) error {
			if table != "customer" {
				return nil
			}
			if row["name"] == "Edsger" {
				return replicate.ErrDrop
			}
			row["name"] = fmt.Sprint("customer ", row["id"])
			return nil
		},
	}))

	must(replicate.Load(ctx, src, newApplier(to), replicate.LoadConfig{}))
	show(to, "SELECT name FROM customer ORDER BY id")
	// Output:
	// customer 1
	// customer 2
}

// A stream such as MySQL's binlog shows a customer's delete and not the orders
// that went with it. The source's graph supplies them, for a target without keys.
func ExampleApplierConfig_cascadeGraph() {
	ctx, from := context.Background(), open(shop)
	to := open(`CREATE TABLE customer (id INTEGER PRIMARY KEY, name TEXT, referrer_id INTEGER);
		CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER)`, shopRows)
	dst := must(replicate.NewApplier(ctx, to, sqlite.Dialect{}, replicate.ApplierConfig{
		CascadeGraph: must(replicate.Inspect(ctx, from, sqlite.Dialect{})),
	}))

	must(dst.Apply(ctx, replicate.Batch{Changes: []replicate.Change{
		{Table: "customer", Op: replicate.Delete, Old: replicate.Row{"id": 2}},
	}}))
	show(to, "SELECT * FROM orders")
	// Output: 10 1
}

// Migrate keeps capture in step with the schema.
func ExampleSource_Migrate() {
	ctx := context.Background()
	from, to := open(shop, shopRows), open()
	src, dst := newSource(from), newApplier(to)
	check(src.Install(ctx))
	must(replicate.Load(ctx, src, dst, replicate.LoadConfig{}))

	const rename = "ALTER TABLE customer RENAME name TO full_name"
	must(to.Exec(rename))
	check(src.Migrate(ctx, rename, "UPDATE customer SET full_name = 'Ada Lovelace' WHERE id = 1"))
	must(replicate.Sync(ctx, src, dst))
	show(to, "SELECT full_name FROM customer WHERE id = 1")
	// Output: Ada Lovelace
}
