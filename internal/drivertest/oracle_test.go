package drivertest

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/sijms/go-ora/v3/network"

	"github.com/replicate/replicate/dialect"
	"github.com/replicate/replicate/dialect/oracle"
)

// A godrorError stands in for *godror.OraErr of v0.50.0, which needs cgo and has
// no exported way to set its fields. Like that type it keeps the message without
// its first code, and Error puts the code back.
type godrorError struct {
	code    int
	message string
}

func (e *godrorError) Error() string   { return fmt.Sprintf("ORA-%05d: %s", e.code, e.message) }
func (e *godrorError) Code() int       { return e.code }
func (e *godrorError) Message() string { return e.message }
func (*godrorError) Offset() int       { return 0 }
func (*godrorError) FunName() string   { return "" }
func (*godrorError) Action() string    { return "" }
func (*godrorError) SQLState() string  { return "" }
func (*godrorError) Recoverable() bool { return false }
func (*godrorError) IsWarning() bool   { return false }

func TestOracleClassify(t *testing.T) {
	const (
		noParent   = "ORA-02291: integrity constraint (APP.FK) violated - parent key not found\n"
		children   = "ORA-02292: integrity constraint (APP.FK) violated - child record found\n"
		duplicate  = "ORA-00001: unique constraint (APP.PK) violated\n"
		check      = "ORA-02290: check constraint (APP.CK) violated\n"
		rolledBack = "ORA-02091: transaction rolled back\n"
	)
	for _, c := range []struct {
		code    int
		message string
		want    dialect.ErrorKind
	}{
		{2291, noParent, dialect.ForeignKeyViolation},
		{2292, children, dialect.ForeignKeyViolation},
		{1, duplicate, dialect.UniqueViolation},
		{1, duplicate + "ORA-06512: at \"APP.AUDIT\", line 2\n", dialect.UniqueViolation},
		{2091, rolledBack + noParent, dialect.ForeignKeyViolation},
		{2091, rolledBack + children, dialect.ForeignKeyViolation},
		{2091, rolledBack + duplicate, dialect.UniqueViolation},
		{2091, rolledBack + check, dialect.Rejected},
		{2091, rolledBack, dialect.OtherError},
		{2091, "ORA-02091: Transaktion zurückgesetzt\r\nORA-02291: übergeordneter Schlüssel fehlt", dialect.ForeignKeyViolation},
		{2290, check, dialect.Rejected},
		{60, "ORA-00060: deadlock detected while waiting for resource\n", dialect.Retryable},
		{942, "ORA-00942: table or view does not exist\n", dialect.OtherError},
		{20001, "ORA-20001: a trigger quotes\n" + duplicate, dialect.OtherError},
	} {
		_, rest, _ := strings.Cut(c.message, ": ")
		for _, err := range []error{&network.OracleError{ErrCode: c.code, ErrMsg: c.message}, &godrorError{c.code, strings.TrimSpace(rest)}} {
			got := []dialect.ErrorKind{oracle.Classify(err), oracle.Classify(errors.Join(errors.New("other"), fmt.Errorf("commit: %w", err)))}
			if diff := cmp.Diff([]dialect.ErrorKind{c.want, c.want}, got); diff != "" {
				t.Errorf("%T %q, bare and wrapped (-want +got):\n%s", err, err, diff)
			}
		}
	}
}

// Without a message from the server, go-ora writes one, and may not pad the code.
func TestGoOraCodeAlone(t *testing.T) {
	got := []dialect.ErrorKind{oracle.Classify(network.NewOracleError(1)), oracle.Classify(network.NewOracleError(2291))}
	if diff := cmp.Diff([]dialect.ErrorKind{dialect.UniqueViolation, dialect.ForeignKeyViolation}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
