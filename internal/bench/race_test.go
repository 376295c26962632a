package bench

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/replicate/replicate/internal/testdb"
)

var (
	scale  = flag.Float64("scale", 1, "multiplies the size of each job")
	rounds = flag.Int("rounds", 3, "how many times each side runs each job")
)

func TestMain(m *testing.M) {
	if job := os.Getenv(childVariable); job != "" {
		exitOn(runChild(job))
		return
	}
	// The benchmarks count their own rounds, so the testing package must not repeat them.
	exitOn(flag.Set("test.benchtime", "1x"))
	flag.Parse()
	if *scale <= 0 || *rounds < 1 {
		exitOn(fmt.Errorf("-scale is %v and -rounds is %d; both must be positive", *scale, *rounds))
	}
	testdb.Main(m)
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// BenchmarkCompare is the whole comparison.
func BenchmarkCompare(b *testing.B) {
	b.Run("Start", measureStart) // first, since a unit test has no servers beside it
	b.Run("Apply", compareApply)
	b.Run("Heal", compareHeal)
	b.Run("Load", compareLoad)
	b.Run("Capture", compareCapture)
	b.Run("Sync", compareSync)
	b.Run("Writers", compareWriters)
	b.Run("Follow", measureFollow)
	b.Run("Inspect", compareInspect)
}

func check(b *testing.B, err error) {
	if err != nil {
		b.Helper()
		b.Fatal(err)
	}
}

func scaled(n int) int { return max(1, int(float64(n)**scale)) }

// quantile interpolates between the two nearest times.
func quantile(times []time.Duration, q float64) time.Duration {
	times = slices.Sorted(slices.Values(times))
	at := q * float64(len(times)-1)
	low, high := times[int(at)], times[min(int(at)+1, len(times)-1)]
	return low + time.Duration((at-float64(int(at)))*float64(high-low))
}

func median(times []time.Duration) time.Duration { return quantile(times, 0.5) }

// A contest is one row of the comparison.
type contest struct {
	against string
	// target is the least ratio of the peer's time to ours.
	target float64
	// size counts the units of one round.
	size int
	unit string
	// turns multiplies the rounds of a short job, whose times vary more.
	turns int
}

// race times both sides in each round, and records the medians. A round sets up
// both jobs, and the sides take turns to go first. Sites, if given, are theirs.
func (c contest) race(b *testing.B, round func() (ours, peer func()), sites ...*site) {
	var (
		times [2][]time.Duration
		cpu   [2]time.Duration
	)
	for r := range *rounds * c.turns {
		var jobs [2]func()
		jobs[0], jobs[1] = round()
		for _, side := range []int{r % 2, 1 - r%2} {
			if sites != nil {
				sites[side].takeOver(sites[1-side])
			}
			took := measure([]string{"ours", "peer"}[side], jobs[side])
			times[side], cpu[side] = append(times[side], took.wall), cpu[side]+took.cpu
		}
	}
	if cpu[0] > 0 {
		b.ReportMetric(cpu[1].Seconds()/cpu[0].Seconds(), "cpu-ratio")
	}
	c.record(b, median(times[0]), median(times[1]))
}
