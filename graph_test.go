package replicate_test

import (
	"encoding/json"
	"testing"

	"github.com/replicate/replicate"
	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/dialect/sqlite"
)

// table has the columns id, which is its key, and up.
func table(name string, keys ...dialect.ForeignKey) dialect.Table {
	return dialect.Table{Name: name, Columns: []dialect.Column{{Name: "id"}, {Name: "up"}}, PrimaryKey: []string{"id"}, ForeignKeys: keys}
}

func refers(column, parent string, parentColumns ...string) dialect.ForeignKey {
	return dialect.ForeignKey{Columns: []string{column}, Parent: parent, ParentColumns: parentColumns}
}

func TestNewGraphSaysWhatIsWrong(t *testing.T) {
	for want, tables := range map[string][]dialect.Table{
		"a table has no name":                 {table("")},
		`two tables are named "a"`:            {table("a"), table("a")},
		`two columns named "x"`:               {{Name: "a", Columns: []dialect.Column{{Name: "x"}, {Name: "x"}}}},
		`unknown column "code"`:               {{Name: "a", PrimaryKey: []string{"code"}}},
		`a(up) -> b: unknown table "b"`:       {table("a", refers("up", "b"))},
		`unknown column "down"`:               {table("a", refers("down", "a"))},
		`unknown column "serial"`:             {table("a", refers("up", "a", "serial"))},
		"1 columns refer to 2":                {table("a", refers("up", "a", "id", "up"))},
		"1 columns refer to 0":                {table("a", refers("up", "b")), {Name: "b"}},
		"letter case is needed to tell which": {table("a", refers("up", "Bb")), table("bb"), table("BB")},
	} {
		_, err := replicate.NewGraph(tables...)
		fails(t, err, want)
	}
}

func TestSortFollowsAKeyThatIsNotDeclaredUnique(t *testing.T) {
	g := must(replicate.NewGraph(table("child", refers("up", "parent", "up")), table("parent")))
	child := replicate.Change{Table: "child", Op: replicate.Insert, New: replicate.Row{"id": 1, "up": 7}}
	parent := replicate.Change{Table: "parent", Op: replicate.Insert, New: replicate.Row{"id": 2, "up": 7}}
	equal(t, []replicate.Change{parent, child}, must(g.Sort([]replicate.Change{child, parent})))
}

func TestGraphSurvivesJSON(t *testing.T) {
	g := must(replicate.Inspect(t.Context(), open(shop), sqlite.Dialect{}))
	copied := must(replicate.NewGraph(must(decode[[]dialect.Table](must(json.Marshal(g.Tables()))))...))
	equal(t, g.Tables(), copied.Tables())
	equal(t, g.Mermaid(), copied.Mermaid())
}

func TestGraphSharesNothing(t *testing.T) {
	given := []dialect.Table{table("child", refers("up", "parent")), table("parent")}
	g := must(replicate.NewGraph(given...))
	equal(t, []dialect.Table{table("child", refers("up", "parent")), table("parent")}, given)

	given[0].ForeignKeys[0].Columns[0] = "edited"
	g.Tables()[0].ForeignKeys[0].Columns[0] = "edited"
	g.Parents("child")[0].Columns[0] = "edited"
	g.Children("parent")[0].ParentColumns[0] = "edited"
	equal(t, []dialect.ForeignKey{{Table: "child", Columns: []string{"up"}, Parent: "parent", ParentColumns: []string{"id"}}}, g.Parents("child"))
	equal(t, nil, g.Parents("unknown"))
}

func TestMermaidEscapesNames(t *testing.T) {
	child := table("end\n%% <b>", refers("a|b`", `x"] --> y["#;`))
	child.Columns[1].Name = "a|b`"
	equal(t, `flowchart BT
    t0["x#34;#93; #45;#45;#62; y#91;#34;#35;#59;"]
    t1["end#10;#37;#37; #60;b#62;"]
    t1 -->|"a#124;b#96;"| t0
`, must(replicate.NewGraph(child, table(`x"] --> y["#;`))).Mermaid())
}
