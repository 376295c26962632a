package bench

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/dialect"
)

// BenchmarkLimit bounds what any applier could reach on PostgreSQL. It races the
// pipelined batch with statements written by hand for the shop, whose rows are
// folded and encoded before the clock starts. They lock the parents, but check no schema
// and look for no orphans.
func BenchmarkLimit(b *testing.B) { eachWorkload(b, raceLimit) }

func raceLimit(b *testing.B, mixed bool) {
	const batch = 5000
	c, shop := contest{pipelined.name, 3, scaled(25_000), "changes", 3}, newShop(fullShop)
	ours, theirs := openShop(b, onPostgres, fullShop), openShop(b, onPostgres, fullShop)
	conn, err := pgx.Connect(b.Context(), ours.dsn)
	check(b, err)
	defer func() { check(b, conn.Close(context.Background())) }()
	prepare := pipelined.jobs(theirs, batch)
	c.race(b, func() (func(), func()) {
		writes := shop.trade(c.size, mixed)
		var script []byHand
		for chunk := range slices.Chunk(writes, batch) {
			script = append(script, fold(chunk).statements()...)
		}
		return func() {
			for _, s := range script {
				if s.rows != "" {
					_, err = conn.PgConn().CopyFrom(context.Background(), strings.NewReader(s.rows), s.sql)
				} else {
					_, err = conn.Exec(context.Background(), s.sql)
				}
				check(b, err)
			}
		}, prepare(writes)
	})
	ours.requireSame(shopTables, theirs)
}

// A byHand is SQL, with the rows to send if it is a COPY.
type byHand struct{ sql, rows string }

// A netChange is what a batch of the shop comes to.
type netChange struct {
	inserts map[string][]replicate.Row
	// updates holds the new stock of products and the new status of orders.
	updates map[string]map[int64]any
	deleted []int64
	// parents holds the keys that inserts refer to, and whether the batch writes the row.
	parents map[string]map[int64]bool
}

var (
	updatedColumn = map[string]string{products.name: "stock", orders.name: "status"}
	parentTable   = map[string]string{"referrer_id": customers.name, "customer_id": customers.name, "order_id": orders.name, "product_id": products.name}
)

func fold(writes []write) *netChange {
	n := &netChange{inserts: map[string][]replicate.Row{}, updates: map[string]map[int64]any{}, parents: map[string]map[int64]bool{}}
	for _, table := range shopTables {
		n.updates[table], n.parents[table] = map[int64]any{}, map[int64]bool{}
	}
	newOrders := map[int64]replicate.Row{}
	for _, c := range changesOf(writes) {
		id, keyed := c.New["id"].(int64)
		if keyed {
			n.parents[c.Table][id] = true
		}
		switch {
		case c.Op == replicate.Insert:
			row := maps.Clone(c.New)
			if n.inserts[c.Table] = append(n.inserts[c.Table], row); c.Table == orders.name {
				newOrders[id] = row
			}
			for column, table := range parentTable {
				if parent, ok := row[column].(int64); ok && !n.parents[table][parent] {
					n.parents[table][parent] = false
				}
			}
		case c.Op == replicate.Update && c.Table == orders.name && newOrders[id] != nil:
			newOrders[id]["status"] = c.New["status"]
		case c.Op == replicate.Update:
			n.updates[c.Table][id] = c.New[updatedColumn[c.Table]]
		default: // an order's lines go with it, even if the batch ends between them
			if order, ok := c.Old["id"].(int64); ok {
				n.deleted = append(n.deleted, order)
			}
		}
	}
	return n
}

// statements returns the batch's transaction in as few round trips as COPY allows.
func (n *netChange) statements() []byHand {
	list := func(ids []int64) string {
		return "'{" + dialect.Join(ids, ",", func(_ int, id int64) string { return fmt.Sprint(id) }) + "}'::int[]"
	}
	first := "BEGIN; SET LOCAL session_replication_role = replica; SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off"
	var copies []byHand
	for _, t := range []*table{customers, products, orders, lines} {
		missing := slices.DeleteFunc(slices.Sorted(maps.Keys(n.parents[t.name])), func(id int64) bool { return n.parents[t.name][id] })
		if len(missing) > 0 {
			first += fmt.Sprintf("; SELECT count(*) FROM (SELECT FROM %s WHERE id = ANY ((SELECT %s)::int[]) FOR KEY SHARE) x", t.name, list(missing))
		}
		if ids := slices.Sorted(maps.Keys(n.updates[t.name])); len(ids) > 0 {
			values := dialect.Join(ids, ",", func(_ int, id int64) string { return fmt.Sprint(n.updates[t.name][id]) })
			first += fmt.Sprintf("; UPDATE %s x SET %s = v.value FROM (SELECT unnest(%s) AS id, unnest('{%s}'::%s[]) AS value) v WHERE x.id = v.id",
				t.name, updatedColumn[t.name], list(ids), values, map[*table]string{products: "int", orders: "text"}[t])
		}
		if rows := n.inserts[t.name]; len(rows) > 0 {
			copies = append(copies, byHand{"COPY " + t.name + " FROM STDIN (NULL '<nil>')", dialect.Join(rows, "", func(_ int, r replicate.Row) string {
				return dialect.Join(t.columns, "\t", func(_ int, column string) string { return fmt.Sprint(r[column]) }) + "\n"
			})})
		}
	}
	if len(n.deleted) > 0 {
		first += fmt.Sprintf("; DELETE FROM orders WHERE id = ANY ((SELECT %[1]s)::int[]); DELETE FROM order_lines WHERE order_id = ANY ((SELECT %[1]s)::int[])", list(n.deleted))
	}
	return slices.Concat([]byHand{{sql: first}}, copies, []byHand{{sql: "COMMIT"}})
}
