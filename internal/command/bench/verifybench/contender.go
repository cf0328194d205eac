package verifybench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/page"
)

// A contender is a program that reads the cluster.
type contender struct {
	name    string
	cluster *cluster
	argv    []string
	env     []string
	// read takes in the program's output, and fails unless it did the whole job.
	read func(output []byte, t *trial) error
}

type trial struct{ seconds, cpu, memory float64 }

func (c contender) run(ctx context.Context) (trial, error) {
	var stdout, stderr bytes.Buffer
	cmd := pgserver.Command(ctx, c.argv[0], c.argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.cluster.dir, &stdout, &stderr
	cmd.Env = append(cmd.Env, c.env...)
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return trial{}, err
	}
	peak := bench.WatchMemory(cmd.Process.Pid)
	err := cmd.Wait()
	t := trial{seconds: time.Since(start).Seconds(), memory: peak()}
	if err != nil {
		return t, fmt.Errorf("%w: %s", err, &stderr)
	}
	t.cpu = (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
	return t, c.read(stdout.Bytes(), &t)
}

// readsAllPages checks the count of pages that a pattern finds in the output.
func readsAllPages(c *cluster, pattern string) func([]byte, *trial) error {
	return func(output []byte, _ *trial) error {
		want := strconv.FormatInt(c.bytes/page.Size, 10)
		if m := regexp.MustCompile(pattern).FindSubmatch(output); m == nil || string(m[1]) != want {
			return fmt.Errorf("it did not check all %s pages: %s", want, output)
		}
		return nil
	}
}

func pgChecksums(name string, pg pgserver.Install, c *cluster) contender {
	return contender{name, c, []string{pg.Program("pg_checksums"), "--check", "-D", c.dir}, nil, readsAllPages(c, `Blocks scanned: +(\d+)`)}
}

func pgahead(name, binary string, c *cluster, flags ...string) contender {
	return contender{name, c, append([]string{binary, "verify", "--json", "-D", c.dir}, flags...), nil, readsAllPages(c, `"pages": (\d+)`)}
}

func fio(path string, c *cluster) contender {
	engine := "libaio"
	if runtime.GOOS != "linux" {
		engine = "posixaio"
	}
	argv := []string{path, "--name=device", "--readonly", "--thread", "--output-format=json", "--rw=read", "--direct=1", "--bs=256k",
		"--iodepth=64", "--ioengine=" + engine, "--file_service_type=sequential", "--filename=" + strings.Join(c.table, ":")}
	// Scattered buffers can cost a device two thirds of its speed. This has the C
	// library ask for huge pages, as pgahead does.
	env := []string{"GLIBC_TUNABLES=glibc.malloc.hugetlb=1"}
	return contender{"fio", c, argv, env, func(output []byte, t *trial) error {
		var result struct {
			Jobs []struct {
				Read struct {
					BytesPerSecond float64 `json:"bw_bytes"`
				}
			}
		}
		if err := json.Unmarshal(output[max(bytes.IndexByte(output, '{'), 0):], &result); err != nil || len(result.Jobs) != 1 || result.Jobs[0].Read.BytesPerSecond == 0 {
			return fmt.Errorf("its output gives no rate: %s", output)
		}
		t.seconds = float64(c.bytes) / result.Jobs[0].Read.BytesPerSecond
		return nil
	}}
}
