package basebackup

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/repotest"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

func must[T any](value T, err error) T { return repotest.Must(value, err) }

// installs is every version with lz4 and zstd under "make soak", and otherwise the newest.
func installs(t *testing.T) []pgtest.Install {
	if pgtest.Soak() {
		return slices.DeleteFunc(pgtest.Majors(t), func(pg pgtest.Install) bool { return !pg.LZ4 || !pg.Zstd })
	}
	return []pgtest.Install{pgtest.Compressing(t)}
}

// site is a server with tablespaces of both kinds, and a folder for its backups.
type site struct {
	*pgtest.Cluster
	folder, space string
}

func newSite(t *testing.T, pg pgtest.Install) site {
	dir := filepath.Join(pgtest.Dir(t), "data")
	must(0, pgserver.CopyTree(t.Context(), pgtest.SmallTemplate(t, pg), dir))
	s := site{pgtest.At(t, pg, dir), pgtest.Dir(t), pgtest.Dir(t)}
	s.Configure("fsync=off", "autovacuum=off", "wal_level=replica", "max_wal_senders=5", "wal_keep_size=64MB", "log_timezone=Asia/Shanghai", "allow_in_place_tablespaces=on")
	if pg.Major >= 17 {
		s.Configure("summarize_wal=on")
	}
	s.WriteFile("odd\xff\"name", "not UTF-8")
	s.Start()
	s.Exec("create tablespace far location '"+s.space+"'", "create tablespace near location ''",
		"create table big as select n, md5(n::text) from generate_series(1, 20000) n",
		"create table far tablespace far as select n from generate_series(1, 20000) n",
		"create table near tablespace near as select n from generate_series(1, 5000) n")
	return s
}

func (s site) take(t *testing.T, label string, args ...string) string {
	dir := filepath.Join(s.folder, label)
	if !strings.Contains(strings.Join(args, " "), "-Ft") {
		args = append(args, "-T", s.space+"="+pgtest.Dir(t))
	}
	s.Run("pg_basebackup", append([]string{"-D", dir, "--checkpoint=fast", "--no-sync"}, args...)...)
	return dir
}

// unpack returns a backup as a plain one, made by the system's tar.
func unpack(t *testing.T, dir string) string {
	tars := must(filepath.Glob(dir + "/*.tar*"))
	if len(tars) == 0 {
		return dir
	}
	out := pgtest.Dir(t)
	for _, tar := range tars {
		name, _, _ := strings.Cut(filepath.Base(tar), ".")
		to := map[string]string{"base": out, "pg_wal": out + "/pg_wal"}[name]
		if to == "" {
			to = out + "/pg_tblspc/" + name
		}
		must(0, os.MkdirAll(to, 0o700))
		args := []string{"-xf", tar, "-C", to}
		if strings.HasSuffix(tar, ".lz4") {
			args = append(args, "-I", "lz4")
		}
		if said, err := exec.Command("tar", args...).CombinedOutput(); err != nil {
			t.Fatalf("tar -xf %s: %v\n%s", tar, err, said)
		}
	}
	if manifest, err := os.ReadFile(filepath.Join(dir, manifestFile)); err == nil {
		must(0, os.WriteFile(filepath.Join(out, manifestFile), manifest, 0o600))
	}
	pgtest.Give(t, out)
	return out
}

func open(t *testing.T, dir string) repo.Repository {
	return must(Recognise(t.Context(), repotest.Folder(t, dir), repo.Options{TempDir: t.TempDir()}))
}

func read(t *testing.T, dir, label string) (repotest.Files, error) {
	return repotest.ReadBackup(t.Context(), open(t, dir), label)
}

func info(t *testing.T, dir, label string) repo.Info {
	for _, info := range must(open(t, dir).Backups(t.Context())) {
		if info.Label == label {
			return info
		}
	}
	t.Fatalf("%s is not listed", label)
	return repo.Info{}
}

func TestFullBackups(t *testing.T) {
	pgtest.Each(t, installs(t), func(t *testing.T, pg pgtest.Install) {
		s := newSite(t, pg)
		forms := [][]string{
			{"plain", "-R", "--waldir=" + pgtest.Dir(t)},
			{"tar", "-Ft", "-R", "-Xfetch", "--manifest-checksums=SHA256", "--manifest-force-encode"},
			{"zstd", "-Ft", "--compress=server-zstd:1"},
		}
		if !testing.Short() {
			forms = append(forms,
				[]string{"gzip", "-Ft", "--compress=client-gzip:1", "--no-manifest"},
				[]string{"lz4", "-Ft", "-Xnone", "--compress=client-lz4", "--manifest-checksums=SHA512"},
				[]string{"bare", "-Ft", "-Xnone", "--no-manifest"})
		}
		if pgtest.Soak() {
			forms = append(forms,
				[]string{"fetched", "-Xfetch", "--manifest-checksums=NONE"},
				[]string{"server-gzip", "-Ft", "--compress=server-gzip", "--manifest-checksums=SHA224"},
				[]string{"server-lz4", "-Ft", "--compress=server-lz4", "--manifest-checksums=SHA384"})
			if pg.Major >= 16 {
				forms = append(forms, []string{"long", "-Ft", "--compress=client-zstd:long"})
			}
		}
		for _, form := range forms {
			before := time.Now().Truncate(time.Second)
			dir := s.take(t, form[0], form[1:]...)
			t.Run(form[0], func(t *testing.T) {
				got, err := read(t, dir, form[0])
				if err != nil {
					t.Fatal(err)
				}
				repotest.Same(t, got, repotest.Tree(unpack(t, dir)).Without(manifestFile))
				s.checkInfo(t, form, before, got)
			})
		}
		t.Run("damage", s.testDamage)
		t.Run("neighbours", s.testNeighbours)
		t.Run("standby", s.testStandby)
	})
}

func (s site) checkInfo(t *testing.T, form []string, before time.Time, files repotest.Files) {
	got, args := info(t, s.folder, form[0]), strings.Join(form, " ")
	var start wal.LSN
	must(0, start.UnmarshalText([]byte(strings.Fields(files["backup_label"])[3])))
	if got.Type != repo.Full || got.Timeline != 1 || got.Start != start || got.StoredBytes == 0 || got.Problem != nil {
		t.Errorf("got %+v", got)
	}
	if !strings.Contains(args, "--no-manifest") && (got.End <= start || got.Bytes < 1<<20 || got.Began.Before(before) || got.Began.After(time.Now())) {
		t.Errorf("got %+v, which began after %v", got, before)
	}
	id := s.Value("select system_identifier from pg_control_system()")
	if form[0] != "lz4" && (strconv.FormatUint(got.SystemID, 10) != id || int(got.Version) != s.Install.Major) {
		t.Errorf("got cluster %d of version %d, want %s", got.SystemID, got.Version, id)
	}
	b := must(open(t, s.folder).Open(t.Context(), form[0]))
	spaces := b.Tablespaces()
	if len(spaces) != 1 || fmt.Sprint(spaces[0].OID) != s.Value("select oid from pg_tablespace where spcname = 'far'") ||
		strings.Contains(args, "-Ft") && spaces[0].Path != s.space {
		t.Errorf("got tablespaces %v", spaces)
	}
	if b.Seekable() == strings.Contains(args, "--compress") {
		t.Errorf("Seekable is %v", b.Seekable())
	}
}

func (s site) testDamage(t *testing.T) {
	oid := s.Value("select oid from pg_tablespace where spcname = 'far'")
	objects := []string{"plain/" + s.FileOf("far"), "plain/backup_label", "zstd/base.tar.zst"}
	if !testing.Short() {
		objects = append(objects, "plain/global/pg_control", "tar/"+oid+".tar", "gzip/base.tar.gz", "gzip/"+oid+".tar.gz", "lz4/base.tar.lz4")
	}
	for _, object := range objects {
		for harm, change := range repotest.Harms {
			t.Run(object+"/"+harm, func(t *testing.T) {
				label, _, _ := strings.Cut(object, "/")
				repotest.Alter(t, filepath.Join(s.folder, object), change)
				_, err := read(t, filepath.Join(s.folder, label), label)
				repotest.WantDamage(t, err, label)
			})
		}
	}
	plain := s.folder + "/plain"
	t.Run("manifest", func(t *testing.T) {
		repotest.Alter(t, plain+"/"+manifestFile, func(data []byte) []byte { return []byte(strings.Replace(string(data), " GMT", " UTC", 1)) })
		repotest.WantDamage(t, info(t, plain, "plain").Problem, "does not match its own checksum")
	})
	t.Run("edits", func(t *testing.T) {
		repotest.Alter(t, plain+"/postgresql.auto.conf", func([]byte) []byte { return []byte("port = 1\n") })
		repotest.Alter(t, plain+"/standby.signal", repotest.Harms["remove"])
		must(0, os.WriteFile(plain+"/recovery.signal", nil, 0o600))
		defer os.Remove(plain + "/recovery.signal")
		repotest.Same(t, must(read(t, plain, "plain")), repotest.Tree(plain).Without(manifestFile))
	})
	t.Run("stray", func(t *testing.T) {
		must(0, os.WriteFile(plain+"/global/99999", nil, 0o600))
		defer os.Remove(plain + "/global/99999")
		_, err := read(t, plain, "plain")
		repotest.WantDamage(t, err, "global/99999 is not in backup_manifest")
	})
	t.Run("link", func(t *testing.T) {
		must(0, os.Symlink(s.space, plain+"/base/elsewhere"))
		defer os.Remove(plain + "/base/elsewhere")
		_, err := read(t, plain, "plain")
		repotest.WantDamage(t, err, "base/elsewhere is a link")
	})
}

func (s site) testNeighbours(t *testing.T) {
	for _, name := range []string{"archive/000000010000000000000001", "begun/pg_wal.tar", "notes.txt"} {
		file := filepath.Join(s.folder, name)
		must(0, os.MkdirAll(filepath.Dir(file), 0o700))
		must(0, os.WriteFile(file, nil, 0o600))
	}
	var last wal.LSN
	for _, info := range must(open(t, s.folder).Backups(t.Context())) {
		if info.Label == "archive" || (info.Problem != nil) != (info.Label == "begun") || !info.Began.IsZero() && info.Start < last {
			t.Errorf("got %+v", info)
		} else if !info.Began.IsZero() {
			last = info.Start
		}
	}
	repotest.WantDamage(t, info(t, s.folder, "begun").Problem, "was not finished")
	if r := open(t, s.folder+"/archive"); r != nil {
		t.Errorf("an archive is taken for %s", r)
	}
}

func (s site) testStandby(t *testing.T) {
	standby := site{pgtest.At(t, s.Install, s.take(t, "standby", "-R")), pgtest.Dir(t), ""}
	standby.Start()
	dir := standby.take(t, "second", "-Ft")
	repotest.Same(t, must(read(t, dir, "second")), repotest.Tree(unpack(t, dir)).Without(manifestFile))
	repotest.WantDamage(t, info(t, s.folder, "standby").Problem, "a server has been started in it")
}

func TestChains(t *testing.T) {
	pgtest.Each(t, installs(t), func(t *testing.T, pg pgtest.Install) {
		if pg.Major < 17 {
			t.Skip("incremental backups came with 17")
		}
		s := newSite(t, pg)
		s.Exec("create table dropped as select 1")
		steps := []struct {
			label, args string
			before      []string
		}{
			{"d-full", "-Ft --compress=zstd:1", nil},
			{"c-plain", "", []string{"update big set n = -n where n % 5000 = 0", "delete from far where n > 9000", "vacuum far", "drop table dropped"}},
			{"b-lz4", "-Ft --compress=lz4", []string{"insert into far select generate_series(1, 1000)", "create table late as select generate_series(1, 9000) n", "truncate near"}},
			{"a-tar", "-Ft", []string{"update big set n = 0 where n in (1, 4999)", "delete from big where n > 15000", "vacuum big", "update late set n = 0 where n = 1"}},
		}
		var unpacked []string
		for i, step := range steps {
			s.Exec(step.before...)
			args := strings.Fields(step.args)
			if i > 0 {
				args = append(args, "--incremental="+filepath.Join(s.folder, steps[i-1].label, manifestFile))
			}
			dir := unpack(t, s.take(t, step.label, args...))
			if unpacked = append(unpacked, dir); i == 0 || testing.Short() && i < len(steps)-1 {
				continue
			}
			out := filepath.Join(pgtest.Dir(t), "out")
			combine := append([]string{"--no-sync", "-o", out}, unpacked...)
			for _, link := range must(filepath.Glob(dir + "/pg_tblspc/*")) {
				if to, err := os.Readlink(link); err == nil {
					combine = append(combine, "-T", to+"="+pgtest.Dir(t))
				}
			}
			s.Run("pg_combinebackup", combine...)
			repotest.Same(t, must(read(t, s.folder, step.label)), repotest.Tree(out).Without(manifestFile))
			if got := must(open(t, s.folder).Backups(t.Context()))[i]; got.Label != step.label || got.Type != repo.Incremental || got.Parent != steps[i-1].label {
				t.Errorf("backup %d is %+v", i, got)
			}
		}
		s.testChainDamage(t)
	})
}

func (s site) testChainDamage(t *testing.T) {
	dir, name := filepath.Split(s.FileOf("big"))
	for harm, change := range repotest.Harms {
		t.Run(harm, func(t *testing.T) {
			repotest.Alter(t, filepath.Join(s.folder, "c-plain", dir, incrementalPrefix+name), change)
			_, err := read(t, s.folder, "a-tar")
			repotest.WantDamage(t, err, incrementalPrefix+name)
		})
	}
	repotest.WantDamage(t, info(t, s.folder+"/a-tar", "a-tar").Problem, "give --repo the folder")
	must(0, os.RemoveAll(s.folder+"/d-full"))
	repotest.WantDamage(t, info(t, s.folder, "a-tar").Problem, "it builds on c-plain: ")
	_, err := read(t, s.folder, "a-tar")
	repotest.WantDamage(t, err, "which is missing")
}
