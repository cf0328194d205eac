package restore

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/replay"
	"github.com/pgahead/pgahead/internal/replay/handover"
	"github.com/pgahead/pgahead/internal/replay/tablespace"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/formats"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

// stored is a backup, and the WAL after it as the real pgBackRest has put it in a
// folder and in S3. The marks are "one two", with the restore point "between".
type stored struct {
	base     *cluster
	s3       *pgserver.S3
	folder   string
	get      string   // pgBackRest's restore_command
	segments []string // their files in the folder
}

func newStored(t *testing.T) *stored {
	program := pgtest.Tool(t, "pgbackrest")
	s3, err := pgserver.StartS3(t.Context(), pgtest.Tool(t, "minio"), pgtest.Dir(t))
	must(t, err)
	t.Cleanup(s3.Close)
	for _, v := range append(s3.Env(), "PATH="+filepath.Dir(program)+":"+os.Getenv("PATH")) {
		name, value, _ := strings.Cut(v, "=")
		t.Setenv(name, value)
	}
	r := &stored{s3: s3, folder: pgtest.Dir(t)}
	primary := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	stanza, err := primary.NewStanza(program, pgtest.Dir(t), "test", append(s3.PgBackRestSettings("pg"), "repo2-path="+r.folder, "compress-type=zst")...)
	must(t, err)
	primary.Start()
	must(t, stanza.Create(t.Context()))
	createTable(primary)
	r.base = backUp(primary)
	churn(primary)
	mark(primary, "one")
	primary.Value("select pg_create_restore_point('between')")
	churn(primary)
	churn(primary)
	mark(primary, "two")
	finish(primary)
	r.get = "restore_command=" + program + " --config=" + stanza.Config + ` --stanza=test --repo=2 --pg1-path="$PWD" archive-get %f %p`
	r.segments, err = filepath.Glob(r.folder + "/archive/test/*/*/*.zst")
	must(t, err)
	return r
}

// altered returns a copy of the folder, and the file of the nth segment from its end.
func (r *stored) altered(t *testing.T, n int) (folder, file string) {
	folder = copyDir(t, r.folder)
	return folder, folder + strings.TrimPrefix(r.segments[len(r.segments)-n], r.folder)
}

func walTool(t *testing.T, status int, args ...string) pgtest.Output {
	t.Helper()
	out := pgtest.Pgahead(t, append([]string{"wal"}, args...)...)
	if out.Status != status {
		t.Fatalf("wal %q: status %d, want %d\n%.2000s%s", args, out.Status, status, out.Stdout, out.Stderr)
	}
	return out
}

// The environment that it sets keeps this test from running beside others.
func TestWALFromARepository(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs pgBackRest and an S3 server")
	}
	r := newStored(t)
	t.Run("same bytes", r.testSameBytes)
	t.Run("no command", r.testNoCommand)
	t.Run("follow", r.testFollow)
	t.Run("damage", r.testDamage)
	t.Run("S3 fails", r.testFailingS3)
	t.Run("wal", r.testWALCommands)
	t.Run("misuse", r.testMisuse)
}

func (r *stored) testSameBytes(t *testing.T) {
	defer unchanged(t, r.folder)()
	theirs := reference(t, r.base, r.get)

	ours := restored(t, r.base)
	recoverIt(t, ours, "--repo", r.s3.URL("pg"), promote)
	opensAs(t, ours, theirs)

	// Each segment is read twice for want of memory, and the server does the rest.
	ours = restored(t, r.base)
	if got := recoverIt(t, ours, "--repo", r.folder, "--stanza=test", "--memory=8MB"); !strings.Contains(string(got.Changes), "archive-get") {
		t.Errorf("the server is not given pgBackRest's command: %s", got.Changes)
	}
	opensAs(t, ours, theirs)

	// pg_wal has all that the server needs, even if the repository then has none of it.
	folder := copyDir(t, r.folder)
	ours = restored(t, r.base)
	cmd := pgtest.Command(t, "recover", "-D", ours.Dir, "--repo", folder, "--target-name=between")
	cmd.Env = append(cmd.Env, "PATH=/nonexistent")
	says(t, pgtest.Capture(t, cmd), "needs the program pgbackrest")
	shell(t, folder, "rm archive/test/*/*/*.zst")
	serves(t, ours, "one")
}

// replayWithoutCommand is "recover --repo" for a format that has no restore_command.
func replayWithoutCommand(t *testing.T, c *cluster, location string) error {
	ctx, quiet := t.Context(), func(string) {}
	engine, err := aio.New(aio.Config{})
	must(t, err)
	defer engine.Close()
	opened, err := formats.Open(ctx, engine, location, repo.Options{})
	must(t, err)
	archive, err := opened.WAL(ctx, 0)
	must(t, err)
	data, err := datadir.Open(c.Dir)
	must(t, err)
	dir, err := handover.OpenDir(ctx, engine, data, false)
	must(t, err)
	defer c.Give()
	defer dir.Close(false)
	settings, err := handover.ReadSettings(ctx, dir, handover.Overrides{Repository: archive}, quiet)
	must(t, err)
	spaces, err := tablespace.Open(ctx, dir.FS, data, nil, true)
	must(t, err)
	h := handover.New(dir, settings, walsource.NewSet(engine, c.Path("pg_wal"), dir.Control.SegmentSize), quiet)
	must(t, h.CheckRequest(ctx, new(handover.Intent)))
	must(t, h.OpenSources(ctx, walsource.Options{}))
	defer h.Sources.Close()
	req := h.Request()
	req.Warn = quiet
	start, err := walcursor.FindStart(ctx, engine, h.Sources, req)
	must(t, err)
	must(t, h.StartAt(ctx, start))
	_, err = replay.Run(ctx, replay.Config{Start: start, Handover: h, Spaces: spaces, RestartInterval: time.Hour, Memory: 32 << 20, Jobs: 1, Warn: quiet})
	return err
}

func (r *stored) testNoCommand(t *testing.T) {
	folder, file := r.altered(t, 3)
	must(t, os.Remove(file))
	ours := restored(t, r.base)
	if err := replayWithoutCommand(t, ours, folder); err == nil {
		t.Fatal("the run passes a gap")
	}
	if err := ours.Cluster.Open(t.Context()); err == nil || !strings.Contains(err.Error(), "has not finished reading") {
		t.Fatalf("the server must not promote after an unfinished run: %v", err)
	}
	says(t, stops(t, ours), "again with --repo")
	must(t, replayWithoutCommand(t, ours, r.folder))
	serves(t, ours, "one two")

	ours = standbyOf(t, r.base)
	must(t, replayWithoutCommand(t, ours, r.folder))
	standsBy(t, ours, "one two")
	answers(t, ours, "show restore_command", "")
}

func (r *stored) testFollow(t *testing.T) {
	folder, _ := r.altered(t, 1)
	late := r.segments[len(r.segments)-4:]
	move := func(from, to string) {
		for _, file := range late {
			file = folder + strings.TrimPrefix(file, r.folder)
			must(t, os.Rename(strings.Replace(file, "/archive/test/", from, 1), strings.Replace(file, "/archive/test/", to, 1)))
		}
	}
	must(t, os.MkdirAll(strings.Replace(filepath.Dir(late[0]), r.folder+"/archive/test/", folder+"/later/", 1), 0o755))
	move("/archive/test/", "/later/")
	ours := restored(t, r.base)
	restartsFrom := func(what string, least wal.LSN) {
		eventually(t, what, func() bool {
			file, err := control.Read(ours.Dir)
			return err == nil && file.Checkpoint >= least
		})
	}
	first, err := control.Read(ours.Dir)
	must(t, err)
	stop := follow(t, ours, "--repo", folder)
	restartsFrom("a restartpoint in the first WAL", first.Checkpoint+1)
	move("/later/", "/archive/test/")
	_, start, _ := first.SegmentSize.ParseName(filepath.Base(late[0])[:24])
	restartsFrom("one in the WAL that came later", start)
	stop()
	serves(t, ours, "one two")
}

func (r *stored) testDamage(t *testing.T) {
	folder, file := r.altered(t, 3)
	must(t, os.Remove(file))
	says(t, fails(t, restored(t, r.base), "damaged_wal", "--repo", folder, promote), filepath.Base(file)[:24])
	says(t, walTool(t, 1, "verify", "--repo", folder), filepath.Base(file)[:24], "missing")

	// The last segment's records are sound, and its checksum is another.
	folder, file = r.altered(t, 1)
	must(t, os.Rename(file, file[:len(file)-len(".zst")-8]+"00000000.zst"))
	says(t, walTool(t, 1, "verify", "--repo", folder), filepath.Base(file)[:24], "checksum")
	ours := restored(t, r.base)
	out := fails(t, ours, "damaged_wal", "--repo", folder, promote)
	recoverIt(t, ours, "--repo", folder, promote, offeredEnd(t, out))
	serves(t, ours, "one")
}

func (r *stored) testFailingS3(t *testing.T) {
	defer r.s3.SetFaults(nil)
	url, last := r.s3.URL("pg"), filepath.Base(r.segments[len(r.segments)-1])
	refusal := pgserver.Fault{Status: http.StatusForbidden, Body: "<Error><Code>AccessDenied</Code></Error>"}
	ours := restored(t, r.base)
	// The keys stop working at the last segment, or just after it.
	for _, atLast := range []pgserver.Fault{refusal, {}} {
		var revoked atomic.Bool
		r.s3.SetFaults(func(req *http.Request) pgserver.Fault {
			if strings.HasSuffix(req.URL.Path, last) {
				revoked.Store(true)
				return atLast
			} else if revoked.Load() && req.URL.Query().Has("list-type") {
				return refusal
			}
			return pgserver.Fault{}
		})
		out := fails(t, ours, "unreachable", "--repo", url, promote)
		says(t, out, "s3:GetObject")
		omits(t, out, r.s3.SecretKey, "--accept-end")
	}
	r.s3.SetFaults(func(req *http.Request) pgserver.Fault {
		if strings.HasSuffix(req.URL.Path, last) {
			return refusal
		}
		return pgserver.Fault{}
	})
	says(t, walTool(t, 3, "verify", "--repo", url), "s3:GetObject")

	r.s3.SetFaults(func(*http.Request) pgserver.Fault { return pgserver.Fault{Cut: true, After: 20_000} })
	recoverIt(t, ours, "--repo", url)
	if settings := readFile(t, ours.Path("postgresql.auto.conf")); strings.Contains(settings, r.s3.SecretKey) || strings.Contains(settings, r.s3.AccessKey) {
		t.Error("a key is in the settings")
	}
	recoverIt(t, ours, "--repo", url, promote)
	serves(t, ours, "one two")
}

func (r *stored) testWALCommands(t *testing.T) {
	for _, command := range []string{"dump", "stats", "verify"} {
		want := walTool(t, 0, command, r.folder).Stdout
		for _, place := range []string{r.folder, r.s3.URL("pg")} {
			if got := walTool(t, 0, command, "--repo", place).Stdout; got != want || got == "" {
				t.Errorf("%s of %s:\n%.1000s\nand of the folder's files:\n%.1000s", command, place, got, want)
			}
		}
	}
}

func (r *stored) testMisuse(t *testing.T) {
	c := restored(t, r.base)
	says(t, refuses(t, c, "--repo="), "must not be empty")
	says(t, refuses(t, c, "--repo", r.folder, "--stanza=other"), "other")
	says(t, refuses(t, c, "--repo", r.base.Dir), "no archive of WAL")
	says(t, refuses(t, c, "--repo=s3://absent/pg"), "no bucket")
	says(t, refuses(t, c, "--repo=gs://backups/pg"), "Google Cloud Storage")
	says(t, refuses(t, r.base.CopyFor(t), "--repo", r.folder), "no signal file")
	says(t, walTool(t, 2, "verify", r.folder, "--repo", r.folder), "not both")
	says(t, walTool(t, 2, "verify"), "PATH is missing")
	says(t, walTool(t, 2, "dump", "--repo", r.s3.URL("elsewhere")), "not a backup repository")
}
