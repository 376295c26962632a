package mend

import (
	"slices"

	"github.com/replicate/replicate/internal/plan"
	"github.com/replicate/replicate/internal/schema"
)

// Kind mirrors replicate.ConflictKind.
type Kind uint8

// The kinds of conflict.
const (
	MissingParent Kind = iota + 1
	BlockedByChildren
	UniqueViolation
	MissingRow
	Rejected
	Unsupported
	Extra
	Concurrent
)

var kindNames = [...]string{"", "missing parent", "blocked by children", "unique violation", "missing row", "rejected", "unsupported", "extra row", "concurrent write"}

// KindNamed is the inverse of String.
func KindNamed(name string) Kind { return Kind(max(0, slices.Index(kindNames[:], name))) }

func (k Kind) String() string {
	if int(k) >= len(kindNames) {
		return ""
	}
	return kindNames[k]
}

// A Conflict is what healing cannot mend.
type Conflict struct {
	Kind Kind
	// Change is the index of the change to blame, and Record that change.
	Change int
	Record schema.Record
	// Row names the row at fault, which may be one that the change needs.
	Row        schema.RowKey
	Constraint string
	Missing    []schema.RowKey
	// Reason says what is wrong and what to do.
	Reason string
	Err    error
	// Final reports that neither skipping nor evicting would help.
	Final bool
	// Next holds conflicts that arise if the change is skipped.
	Next []*Conflict

	source *fact
}

// Error says what went wrong, where, and what to do.
func (c *Conflict) Error() string {
	message := c.Kind.String() + " at " + c.Row.String()
	if c.Constraint != "" {
		message += ", constraint " + c.Constraint
	}
	if c.Err != nil {
		message += ": " + c.Err.Error()
	}
	return message + ": " + c.Reason
}

// A Ruling names the conflicts of one change with one constraint.
type Ruling struct {
	Change     int
	Constraint string
}

// Ruling returns the ruling that would cover c.
func (c *Conflict) Ruling() Ruling { return Ruling{c.Change, c.Constraint} }

// Abandon records that c's change is skipped. If a healed row is at fault, the
// other changes that need that row can be told at once.
func (c *Conflict) Abandon() {
	for f := c.source; f != nil && f.refusal == nil; f = f.neededBy {
		f.refusal = c
	}
}

// Name returns the table and the key of a row.
func Name(t *schema.Table, im schema.Image) schema.RowKey {
	return schema.RowKey{Table: t.Name, Key: t.RowKey(im)}
}

// Conflict returns a conflict of row r.
func (m *Mender) Conflict(kind Kind, r *plan.Row, change int, reason string) *Conflict {
	return &Conflict{Kind: kind, Change: change, Row: Name(r.Table, r.Image()), Reason: reason, source: m.sources[r]}
}

// why says what the source made of a key, and what to do about it.
func (f *fact) why() string {
	switch f.status {
	case present:
		return "the source has it"
	case absent:
		return "the source does not have it"
	case withheld:
		return "the source withholds it"
	case dropped:
		return "the target's transform drops it"
	case unanswered:
		return "the source's answer did not include it under that key"
	default:
		return "no source could be asked (ConflictHandler.RequestMissing)"
	}
}
