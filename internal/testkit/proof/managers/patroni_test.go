package managers

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/testkit/manual"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// freeAddress returns an address on loopback at which nothing listens.
func freeAddress(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	return l.Addr().String()
}

// etcd is the address of a running etcd.
type etcd string

func startEtcd(t *testing.T) etcd {
	e, peer := etcd(freeAddress(t)), "http://"+freeAddress(t)
	client := "http://" + string(e)
	start(t, pgserver.Command(t.Context(), pgtest.Program(t, "etcd"), "--data-dir", pgtest.Dir(t), "--heartbeat-interval", "20", "--election-timeout", "100",
		"--listen-client-urls", client, "--advertise-client-urls", client,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer))
	eventually(t, "etcd", e.dropLeader)
	return e
}

// dropLeader removes the leader's key, as its expiry would some seconds later.
func (e etcd) dropLeader() bool {
	request, _ := json.Marshal(map[string][]byte{"key": []byte("/service/test/leader")})
	response, err := http.Post("http://"+string(e)+"/v3/kv/deleterange", "application/json", bytes.NewReader(request))
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

const patroniConfig = `
scope: test
name: %[1]q
etcd3: {host: %[2]q}
restapi: {listen: %[3]q, connect_address: %[3]q}
watchdog: {mode: "off"}
bootstrap:
  dcs: {loop_wait: 1, ttl: 30, retry_timeout: 10}
  initdb: [no-sync, {auth: trust}, {wal-segsize: "1"}]
postgresql:
  listen: %[4]q
  connect_address: %[4]q
  bin_dir: %[5]q
  data_dir: "%[6]s/data"
  pgpass: "%[6]s/pgpass"
  basebackup: [no-sync, {checkpoint: fast}]
  authentication: {superuser: {username: postgres}, replication: {username: replicator}}
  parameters: {unix_socket_directories: %[6]q, fsync: "off", autovacuum: "off", shared_buffers: 16MB, wal_retrieve_retry_interval: 100ms}
`

// A node is a server under its own Patroni.
type node struct {
	t                     *testing.T
	pg                    pgtest.Install
	address, data, config string
	patroni               *process
}

func startNode(t *testing.T, e etcd, name string) *node {
	root := pgtest.Dir(t)
	n := &node{t: t, pg: pgtest.Major(t, 15), address: freeAddress(t), data: filepath.Join(root, "data"), config: filepath.Join(root, "patroni.yml")}
	must(t, os.WriteFile(n.config, fmt.Appendf(nil, patroniConfig, name, e, freeAddress(t), n.address, n.pg.Bin, root), 0o644))
	t.Cleanup(func() { stopAtOnce(n.pg, n.data) })
	n.start()
	return n
}

func (n *node) start() {
	n.patroni = start(n.t, pgserver.Command(n.t.Context(), pgtest.Program(n.t, "patroni"), n.config))
}

// query returns the first column of a statement's first row, or the error.
func (n *node) query(sql string) string {
	conn, err := pgx.Connect(n.t.Context(), "postgres://postgres@"+n.address+"/postgres?sslmode=disable")
	if err != nil {
		return err.Error()
	}
	defer conn.Close(n.t.Context())
	results, err := conn.PgConn().Exec(n.t.Context(), sql).ReadAll()
	if err != nil {
		return err.Error()
	}
	return string(results[len(results)-1].Rows[0][0])
}

func (n *node) await(sql string) {
	n.t.Helper()
	eventually(n.t, sql, func() bool { return n.query(sql) == "t" })
}

func (n *node) exec(sql string) {
	n.t.Helper()
	if got := n.query(sql + "; select 'done'"); got != "done" {
		n.t.Fatalf("%s: %s", sql, got)
	}
}

func digests(t *testing.T, dir string) map[string][sha256.Size]byte {
	sums := map[string][sha256.Size]byte{}
	must(t, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !e.IsDir() {
			data, err = os.ReadFile(path)
		}
		sums[path] = sha256.Sum256(data)
		return err
	}))
	return sums
}

func TestCrashedPatroniLeaderRejoins(t *testing.T) {
	t.Parallel()
	e := startEtcd(t)
	old := startNode(t, e, "old")
	eventually(t, "a leader", func() bool { return strings.Contains(old.patroni.output(), "initialized a new cluster") })
	next := startNode(t, e, "next")
	old.exec("create table t as select generate_series(1, 1000) n")
	old.await("select replay_lsn = pg_current_wal_insert_lsn() from (select max(replay_lsn) replay_lsn from pg_stat_replication) r")
	old.patroni.kill()
	must(t, stopAtOnce(old.pg, old.data))
	eventually(t, "etcd", e.dropLeader)
	next.await("select not pg_is_in_recovery()")
	next.exec("insert into t select generate_series(1001, 2000)")

	before := digests(t, old.data)
	for _, c := range []struct {
		flags  []string
		status int
		text   string
	}{{nil, 2, "--stay-primary"}, {[]string{"--unattended"}, 0, "Patroni"}} {
		out := pgtest.Pgahead(t, append([]string{"recover", "-D", old.data}, c.flags...)...)
		if out.Status != c.status || !strings.Contains(out.Stdout+out.Stderr, c.text) || !maps.Equal(digests(t, old.data), before) {
			t.Errorf("recover %q: got %+v, want status %d, %q and no change", c.flags, out, c.status, c.text)
		}
	}
	stayPrimary(t, pgtest.At(t, old.pg, old.data).Copy())

	// Patroni tells the server to ignore a lock that names its own parent, as this one does.
	dir, err := datadir.Open(old.data)
	must(t, err)
	lock, err := dir.Lock()
	must(t, err)
	defer lock.Release()
	old.start()
	eventually(t, "a refused start", func() bool { return strings.Contains(old.patroni.output(), "pre-existing shared memory block") })
	must(t, lock.Release())

	next.exec("insert into t select generate_series(2001, 3000)")
	old.await("select pg_is_in_recovery() and count(*) = 3000 from t")

	catchUp(t, old, next)
}

// catchUp follows the runbook's recipe for a standby under Patroni.
func catchUp(t *testing.T, standby, primary *node) {
	for _, c := range manual.Read(t, "docs/runbook/standby-behind.md").Under(t, "Patroni")[0].Commands {
		var want string
		if strings.HasPrefix(c.Line, "pgahead") {
			primary.exec("insert into t select generate_series(3001, 4000)")
			primary.exec("checkpoint")
			want = "(?s)^Replayed .*through Patroni"
		}
		cmd := pgserver.Command(t.Context(), "/bin/sh", "-c", c.Line)
		cmd.Env = append(cmd.Env, "PGDATA="+standby.data, "PATRONICTL_CONFIG_FILE="+standby.config,
			"PATH="+filepath.Dir(pgtest.Binary(t))+":"+standby.pg.Bin+":"+os.Getenv("PATH"))
		if out := pgtest.Capture(t, cmd); out.Status != 0 || !regexp.MustCompile(want).MatchString(out.Stdout) {
			t.Fatalf("%s: %+v", c.Line, out)
		}
		// On a busy machine --wait gives up, with status 0.
		eventually(t, "the pause", func() bool { return strings.Contains(standby.patroni.output(), "PAUSE:") })
	}
	primary.exec("insert into t select generate_series(4001, 5000)")
	standby.await("select pg_is_in_recovery() and count(*) = 5000 from t")
}

func stayPrimary(t *testing.T, c *pgtest.Cluster) {
	// Patroni's configuration names these files in the original.
	c.Configure("hba_file="+c.Path("pg_hba.conf"), "ident_file="+c.Path("pg_ident.conf"))
	if out := pgtest.Pgahead(t, "recover", "-D", c.Dir, "--stay-primary"); out.Status != 0 {
		t.Errorf("recover --stay-primary: %+v", out)
	}
	c.Start()
	if rows := c.Value("select count(*) from t"); rows != "1000" || strings.Contains(c.Log(), "redo starts at") {
		t.Errorf("after --stay-primary there are %s rows, or the server had WAL to replay", rows)
	}
	c.Stop()
}
