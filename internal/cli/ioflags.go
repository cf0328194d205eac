package cli

import (
	"errors"
	"math"
	"runtime"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/sys/machine"
	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/page"
)

// ioFlags are the flags of every command that reads pages or WAL.
type ioFlags struct {
	config aio.Config
	memory int64 // bytes
	jobs   int
	// cacheOnly says that memory counts the page cache, which no limit on the process bounds.
	cacheOnly bool
}

// memoryLimits reads the process's limits, once for the flags of all commands.
var memoryLimits = sync.OnceValues(func() (byDefault int64, tight bool) {
	return machine.DefaultMemory(), machine.CheckMemory(64<<20) != nil
})

func addIOFlags(cmd *cobra.Command) *ioFlags {
	memory, tight := memoryLimits()
	f := &ioFlags{memory: memory, jobs: runtime.GOMAXPROCS(0)}
	c, flags := &f.config, new(pflag.FlagSet)
	if tight {
		c.Concurrency = 4 // the usual read-ahead alone might not fit
	}
	flags.Var(choiceValue(&c.Method, []string{"auto", "sync", "worker", "io_uring"}, aio.Auto, aio.Sync, aio.Worker, aio.IOUring),
		"io-method", "the I/O `method`: auto, sync, worker or io_uring")
	flags.Var(combineValue(&c.CombineLimit), "io-combine-limit", "largest single read or write, 8kB to 1MB; a bare number counts blocks")
	flags.Var(combineValue(&c.MaxCombineLimit), "io-max-combine-limit", "silent cap on --io-combine-limit (default 1MB)")
	flags.Var(concurrencyValue(&c.Concurrency), "io-concurrency", "I/Os in flight for one stream, 0 to 1000; 0 is synchronous")
	flags.Var(autoValue(&c.Workers, aio.MaxWorkers), "io-workers", "most workers of the worker method")
	flags.Var(autoValue(&c.QueueSize, aio.MaxQueueSize), "io-worker-queue-size", "I/Os that may wait for a worker")
	flags.Var(choiceValue(&c.Direct, []string{"auto", "on", "off"}, aio.DirectAuto, aio.DirectOn, aio.DirectOff),
		"direct", "`when` to bypass the page cache: on, off, or auto for what is not cached")
	flags.Var(countValue(&c.MaxIOPS, 0, math.MaxInt), "max-iops", "most I/Os a second (default no limit)")
	flags.Var(bandwidthValue(&c.MaxBandwidth), "max-bandwidth", "most data a second, such as 125MB (default no limit)")
	flags.Var(f.memoryValue(), "memory", "most memory to use, taken only as needed (default a quarter of the machine's)")
	flags.Var(countValue(&f.jobs, 1, 1024), "jobs", "CPUs to use (default all)")
	flags.VisitAll(func(flag *pflag.Flag) { flag.Annotations = map[string][]string{ioAnnotation: nil} })
	cmd.Flags().SortFlags = false
	cmd.Flags().AddFlagSet(flags)
	return f
}

// memoryValue takes a size that the process can have.
func (f *ioFlags) memoryValue() *value {
	return &value{kind: "size", parse: func(text string) error {
		if err := sizeValue(&f.memory, 1<<20).parse(text); err != nil || f.cacheOnly {
			return err
		}
		return machine.CheckMemory(f.memory)
	}}
}

// engine starts the I/O engine, which the caller closes, and says why if auto
// fell back. Call it after the process has changed user. Errors count as refusals.
func (f *ioFlags) engine(a *app) (*aio.Engine, error) {
	engine, err := aio.New(f.config)
	if err != nil {
		return nil, refused(err)
	}
	if why := engine.Fallback(); why != nil {
		a.notef("using the %v I/O method: %v", engine.Method(), why)
	}
	return engine, nil
}

// ioSummary is the "io" object of a JSON result.
type ioSummary struct {
	Method       string `json:"method"`
	Reads        int64  `json:"reads"`
	Writes       int64  `json:"writes"`
	BytesRead    int64  `json:"bytes_read"`
	BytesWritten int64  `json:"bytes_written"`
}

func summarizeIO(engine *aio.Engine) ioSummary { return newIOSummary(engine.Method(), engine.Stats()) }

func newIOSummary(method aio.Method, s aio.Stats) ioSummary {
	return ioSummary{method.String(), s.Reads, s.Writes, s.BytesRead, s.BytesWritten}
}

// combineValue takes a size and, like the server, rounds it to whole blocks.
func combineValue(to *int) *value {
	return &value{kind: "size", parse: func(text string) error {
		n, err := units.ParseSize(text, page.Size)
		if err != nil {
			return err
		} else if n < page.Size || n > aio.LargestCombineLimit {
			return errors.New("it must be from 8kB to 1MB, or from 1 to 128 blocks")
		}
		*to = int(n+page.Size/2) / page.Size * page.Size
		return nil
	}}
}

func concurrencyValue(to *int) *value {
	return &value{kind: "count", parse: func(text string) error {
		err := countValue(to, 0, aio.MaxConcurrency).parse(text)
		if *to == 0 {
			*to = aio.Synchronous
		}
		return err
	}}
}

// autoValue takes a count, or auto for 0.
func autoValue(to *int, most int) *value {
	return &value{kind: "count", text: "auto", parse: func(text string) error {
		if *to = 0; strings.EqualFold(text, "auto") {
			return nil
		}
		return countValue(to, 1, most).parse(text)
	}}
}

func bandwidthValue(to *int64) *value {
	return &value{kind: "size", parse: func(text string) error {
		err := sizeValue(to, 0).parse(strings.TrimSuffix(strings.ToLower(text), "/s"))
		if err == nil && *to > 0 && *to < page.Size {
			return errors.New("it must be at least 8kB; a bare number counts bytes")
		}
		return err
	}}
}
