package blob

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// isolate keeps the machine's own keys and roles out of a test.
func isolate(t *testing.T) {
	for _, v := range os.Environ() {
		if name, _, _ := strings.Cut(v, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", t.TempDir())
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
}

// twin is the same files in a folder and in a real S3 server.
type twin struct {
	*pgserver.S3
	dir    string
	folder Store
	large  []byte
	config S3Config
}

const oddName = "odd/a b+c%20&ü=?#.gz"

func newTwin(t *testing.T) *twin {
	isolate(t)
	s3, err := pgserver.StartS3(t.Context(), pgtest.Tool(t, "minio"), pgtest.Dir(t))
	check(t, err)
	t.Cleanup(s3.Close)
	w := &twin{S3: s3, dir: t.TempDir(), large: make([]byte, 3*partSize+12345)}
	must(rand.NewChaCha8([32]byte{}).Read(w.large))
	files := map[string][]byte{"large": w.large, "small": w.large[:1000], "empty": nil, "small.d/x": nil, "small-1": nil, oddName: w.large[:5]}
	for i := range 7 {
		files[fmt.Sprint("many/", i)], files[fmt.Sprint("many/", i, "d/x")] = w.large[:i], nil
	}
	for name, data := range files {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(w.dir, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(w.dir, name), data, 0o644))
	}
	check(t, s3.Upload(t.Context(), w.dir, "pg"))
	check(t, s3.Upload(t.Context(), w.dir+"/many", "pg2"))
	engine := must(aio.New(aio.Config{}))
	t.Cleanup(func() { engine.Close() })
	w.folder = must(OpenFolder(engine, w.dir))
	for _, v := range s3.Env() {
		name, value, _ := strings.Cut(v, "=")
		t.Setenv(name, value)
	}
	w.config = S3ConfigFromEnv()
	return w
}

func (w *twin) open(change func(*S3Config)) s3Store {
	config := w.config
	if change != nil {
		change(&config)
	}
	return must(OpenS3(w.URL("pg")+"/", config)).(s3Store)
}

// faults numbers the requests from 1, and fails the test at one that could write.
func (w *twin) faults(t *testing.T, choose func(n int64, r *http.Request) pgserver.Fault) *atomic.Int64 {
	count := new(atomic.Int64)
	w.SetFaults(func(r *http.Request) pgserver.Fault {
		if r.Method != http.MethodGet {
			t.Errorf("a request with the method %s", r.Method)
		}
		return choose(count.Add(1), r)
	})
	t.Cleanup(func() { w.SetFaults(nil) })
	return count
}

func noFault(int64, *http.Request) pgserver.Fault { return pgserver.Fault{} }

func read(ctx context.Context, s Store, name string, offset, length int64) ([]byte, error) {
	r, err := s.Open(ctx, name, offset, length)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

func (w *twin) wantLarge(t *testing.T, s Store) {
	t.Helper()
	if data, err := read(t.Context(), s, "large", 0, ToEnd); err != nil || !bytes.Equal(data, w.large) {
		t.Errorf("%d bytes, %v", len(data), err)
	}
}

func (w *twin) wantUnreachable(t *testing.T, err error, words string) {
	t.Helper()
	_, ok := errors.AsType[*AccessError](err)
	if !ok || errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		failure.KindOf(err) != failure.Unreachable || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), w.SecretKey) {
		t.Errorf("want an AccessError with %q, got %v", words, err)
	}
}

func TestS3(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts an S3 server")
	}
	w := newTwin(t)
	t.Run("reads as a folder does", w.testReads)
	t.Run("lists as a folder does", w.testLists)
	t.Run("reads ahead within its memory", w.testAhead)
	t.Run("keeps to the engine's caps", w.testCaps)
	t.Run("resumes", w.testResumes)
	t.Run("warns while it waits", w.testWarning)
	t.Run("never mixes two versions", w.testVersions)
	t.Run("takes no failure for absence", w.testFailures)
	t.Run("finds keys and certificates", w.testSettings)
}

func (w *twin) testReads(t *testing.T) {
	w.faults(t, noFault)
	s, size := w.open(nil), int64(len(w.large))
	var total int64
	for _, c := range []struct {
		name           string
		offset, length int64
	}{
		{"large", 0, ToEnd}, {"large", 7, partSize}, {"large", partSize - 1, partSize + 1}, {"large", size - partSize - 9, size},
		{"small", 0, ToEnd}, {"small", 10, 20}, {"small", 999, 1}, {"small", 999, 2}, {"small", 1000, ToEnd}, {"small", 1000, 1}, {"small", 5000, 1},
		{"small", 3, 0}, {"empty", 0, ToEnd}, {"empty", 0, 0}, {"empty", 0, 1}, {oddName, 0, ToEnd}, {"absent", 0, ToEnd}, {"absent/x", 5, 0},
	} {
		got, err := read(t.Context(), s, c.name, c.offset, c.length)
		want, wantErr := read(t.Context(), w.folder, c.name, c.offset, c.length)
		if absent := errors.Is(wantErr, fs.ErrNotExist); !bytes.Equal(got, want) || !absent && err != wantErr || absent && !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%v: %d bytes and %v, want %d and %v", c, len(got), err, len(want), wantErr)
		}
		total += int64(len(want))
	}
	if s.Sub("odd").BytesRead() != total || s.Sub("odd").Locate("x") != "s3://backups/pg/odd/x" {
		t.Errorf("it has read %d bytes of %d, at %s", s.BytesRead(), total, s.Sub("odd").Locate("x"))
	}
	if _, err := s.Open(t.Context(), "../pg2/1", 0, ToEnd); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a name that leads outside: %v", err)
	}
}

func (w *twin) testLists(t *testing.T) {
	// The second page is cut off once.
	requests := w.faults(t, func(n int64, _ *http.Request) pgserver.Fault { return pgserver.Fault{Cut: n == 2, After: 200} })
	s := w.open(nil)
	s.pageSize = 3
	for _, dir := range []string{"many", "", "odd", "absent", "sma"} {
		got, err := s.List(t.Context(), dir)
		if err != nil || !slices.EqualFunc(got, must(w.folder.List(t.Context(), dir)), func(a, b Object) bool {
			return a.Name == b.Name && a.Mode.IsDir() == b.Mode.IsDir() && (a.Mode.IsDir() || a.Size == b.Size && !a.Modified.IsZero())
		}) {
			t.Errorf("%q: %v, %v", dir, got, err)
		}
	}
	if requests.Load() < 12 {
		t.Errorf("%d requests are too few for pages of 3", requests.Load())
	}
	if top := must(must(OpenS3("s3://backups", w.config)).List(t.Context(), "")); len(top) != 2 || top[0].Name != "pg" {
		t.Errorf("the bucket holds %v", top)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if objects, err := s.List(ctx, "many"); err != context.Canceled {
		t.Errorf("an interrupted listing gives %v, %v", objects, err)
	}
}

func (w *twin) testAhead(t *testing.T) {
	// None of the three later parts is served until all have been asked for.
	all := make(chan struct{})
	w.faults(t, func(n int64, r *http.Request) pgserver.Fault {
		if n == 4 {
			close(all)
		} else if n > 1 {
			select {
			case <-all:
			case <-r.Context().Done():
				t.Error("the parts are not read at once")
			}
		}
		return pgserver.Fault{}
	})
	w.wantLarge(t, w.open(nil))

	requests := w.faults(t, noFault)
	s := w.open(func(c *S3Config) { c.Memory = partSize })
	idle := must(s.Open(t.Context(), "large", 0, ToEnd))
	must(io.CopyN(io.Discard, idle, 2*committed))
	var readers sync.WaitGroup
	for range 2 {
		readers.Go(func() { w.wantLarge(t, s) }) // though idle holds all the memory
	}
	readers.Wait()
	check(t, idle.Close())
	if len(s.buffers) != 1 || requests.Load() > 6 {
		t.Errorf("%d buffers are free after %d requests", len(s.buffers), requests.Load())
	}
}

func (w *twin) testCaps(t *testing.T) {
	w.faults(t, noFault)
	// Each cap would take the read a quarter of an hour.
	for what, caps := range map[string]aio.Config{"bytes": {MaxBandwidth: 1}, "requests": {MaxIOPS: 1}} {
		engine := must(aio.New(caps))
		defer engine.Close()
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		engine.Pace(ctx, 1000, 0)
		ctx, cancel = context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		if _, _ = read(ctx, must(Open(engine, w.URL("pg"), w.config)), "small", 0, ToEnd); ctx.Err() == nil {
			t.Errorf("the cap on %s has not held the read back", what)
		}
	}
	engine := must(aio.New(aio.Config{MaxBandwidth: 1 << 30, MaxIOPS: 1000}))
	defer engine.Close()
	w.wantLarge(t, must(Open(engine, w.URL("pg"), w.config)))
}

func (w *twin) testResumes(t *testing.T) {
	var long atomic.Int64 // requests; the last part is too short to stall
	for what, choose := range map[string]func(int64, *http.Request) pgserver.Fault{
		"each connection is cut": func(int64, *http.Request) pgserver.Fault { return pgserver.Fault{Cut: true, After: 1<<20 + 1} },
		"two stall": func(_ int64, r *http.Request) pgserver.Fault {
			short := strings.HasPrefix(r.Header.Get("Range"), fmt.Sprintf("bytes=%d-", 3*partSize))
			return pgserver.Fault{Stall: !short && long.Add(1) <= 2, After: 300_000}
		},
		"the server is away": func(n int64, _ *http.Request) pgserver.Fault {
			if n <= quickTries+1 {
				return pgserver.Fault{Status: http.StatusServiceUnavailable}
			}
			return pgserver.Fault{}
		},
	} {
		requests := w.faults(t, choose)
		s := w.open(func(c *S3Config) { c.Stall = time.Second })
		if w.wantLarge(t, s); s.BytesRead() != int64(len(w.large)) || requests.Load() < 6 {
			t.Errorf("%s: it read %d bytes in %d requests", what, s.BytesRead(), requests.Load())
		}
	}
}

func (w *twin) testVersions(t *testing.T) {
	for what, words := range map[string]string{"replaced": "replaced while", "removed": "removed while"} {
		dir := t.TempDir()
		upload := func(data []byte) {
			check(t, os.WriteFile(dir+"/x", data, 0o644))
			check(t, w.Upload(t.Context(), dir, "pg/changing"))
		}
		upload(w.large[:100_000])
		w.faults(t, func(n int64, _ *http.Request) pgserver.Fault { return pgserver.Fault{Cut: n == 1, After: 500} })
		r := must(w.open(nil).Open(t.Context(), "changing/x", 0, ToEnd))
		if upload(w.large[1:100_001]); what == "removed" {
			check(t, w.Remove(t.Context(), "pg/changing/x"))
		}
		data, err := io.ReadAll(r)
		if w.wantUnreachable(t, err, words); !bytes.Equal(data, w.large[:500]) {
			t.Errorf("%s: it gave %d bytes", what, len(data))
		}
		check(t, r.Close())
	}
}

func (w *twin) testFailures(t *testing.T) {
	both := func(s Store, words string) {
		t.Helper()
		_, err := s.List(t.Context(), "absent")
		w.wantUnreachable(t, err, words)
		_, err = read(t.Context(), s, "small", 0, ToEnd)
		w.wantUnreachable(t, err, words)
	}
	both(must(OpenS3("s3://other/pg", w.config)), `no bucket "other"`)
	both(w.open(func(c *S3Config) { c.SecretKey += "x" }), "Check AWS_SECRET_ACCESS_KEY")
	both(w.open(func(c *S3Config) { c.AccessKey += "x" }), "Check AWS_ACCESS_KEY_ID")
	for words, fault := range map[string]pgserver.Fault{
		"s3:GetObject":            {Status: http.StatusForbidden, Body: "<Error><Code>AccessDenied</Code><Message>" + w.SecretKey + "</Message></Error>"},
		"404, and not as S3 does": {Status: http.StatusNotFound, Body: "<html>no such page</html>"},
		"the connection to":       {Cut: true},
	} {
		w.faults(t, func(int64, *http.Request) pgserver.Fault { return fault })
		both(w.open(func(c *S3Config) { c.Patience = time.Nanosecond }), words)
	}
}

func (w *twin) testWarning(t *testing.T) {
	warnings := make(chan string, 10)
	s := w.open(func(c *S3Config) { c.Warn = func(message string) { warnings <- message } })
	busy := pgserver.Fault{Status: http.StatusServiceUnavailable, Body: "<Error><Code>SlowDown</Code></Error>"}
	w.faults(t, func(int64, *http.Request) pgserver.Fault {
		return map[bool]pgserver.Fault{true: busy}[len(warnings) == 0]
	})
	must(s.List(t.Context(), "")) // it fails until it has warned
	if got := <-warnings; !strings.Contains(got, "status 503: trying again for up to") {
		t.Error(got)
	}
}

func (w *twin) testSettings(t *testing.T) {
	works := func(s Store) {
		t.Helper()
		if data, err := read(t.Context(), s, "small", 0, ToEnd); err != nil || len(data) != 1000 {
			t.Errorf("%d bytes, %v", len(data), err)
		}
	}
	w.faults(t, noFault)
	works(w.open(func(c *S3Config) { c.Endpoint, c.Region = w.Endpoint+"/", "" }))
	works(w.open(func(c *S3Config) { c.Endpoint = strings.TrimPrefix(w.TLSEndpoint, "https://") }))
	works(w.open(func(c *S3Config) { c.Endpoint, c.CAFile, c.NoVerifyTLS = w.TLSEndpoint, "", true }))
	_, err := w.open(func(c *S3Config) { c.Endpoint, c.CAFile = w.TLSEndpoint, "" }).List(t.Context(), "")
	w.wantUnreachable(t, err, "AWS_CA_BUNDLE")

	file := filepath.Join(t.TempDir(), "credentials")
	check(t, os.WriteFile(file, fmt.Appendf(nil, "\ufeff# keys\r\n[pg]\r\naws_access_key_id = %s\r\naws_secret_access_key = %s\r\n", w.AccessKey, w.SecretKey), 0o600))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
	t.Setenv("AWS_PROFILE", "pg")
	works(w.open(func(c *S3Config) { c.AccessKey, c.SecretKey = "", "" }))
}

// A container's role is asked for its keys at an address that the environment gives.
func TestKeysOfARole(t *testing.T) {
	isolate(t)
	role := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"AccessKeyId": "id", "SecretAccessKey": "secret", "Token": "token", "Expiration": "2999-01-01T00:00:00Z"}`)
	}))
	defer role.Close()
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", role.URL)
	if keys := must(must(S3Config{}.credentials()).GetWithContext(nil)); keys.AccessKeyID != "id" || keys.SessionToken != "token" {
		t.Errorf("got the key %q", keys.AccessKeyID)
	}
}

func TestRefusals(t *testing.T) {
	isolate(t)
	const secret = "hunter2"
	good := S3Config{Endpoint: "http://127.0.0.1:1", AccessKey: "id", SecretKey: secret}
	refused := func(location string, config S3Config, words string) {
		t.Helper()
		if _, err := Open(nil, location, config); err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: want %q, got %v", location, words, err)
		}
	}
	for location, words := range map[string]string{
		"gs://b/p": "Google Cloud Storage", "azure://c/p": "Azure", "https://a.blob.core.windows.net/c?sig=" + secret: "Azure",
		"sftp://u:" + secret + "@h/p": "SFTP", "sftp:h/p": "SFTP", "backup@host:/var/lib/pgbackrest": "sshfs", "host:path": "sshfs",
		"https://minio/b": "AWS_ENDPOINT_URL", "S3://b/p": "s3://BUCKET", "s3:/b/p": "s3://BUCKET", "swift://c": "not swift://", "file:///x": "plain path",
		"s3://": "s3://BUCKET", "s3://id:" + secret + "@bucket/p": "s3://BUCKET", "s3://minio:9000/b": "AWS_ENDPOINT_URL", "absent/a:b": "no such file",
	} {
		refused(location, good, words)
	}
	for words, change := range map[string]func(*S3Config){
		"no user":       func(c *S3Config) { c.Endpoint = "http://id:" + secret + "@127.0.0.1:1" },
		"bucket or":     func(c *S3Config) { c.Endpoint += "/bucket" },
		"only one":      func(c *S3Config) { c.AccessKey = "" },
		"are no keys":   func(c *S3Config) { c.AccessKey, c.SecretKey = "", "" },
		"certificates":  func(c *S3Config) { c.CAFile = "/absent" },
		"no certificat": func(c *S3Config) { c.CAFile = os.DevNull },
	} {
		config := good
		change(&config)
		refused("s3://bucket/p", config, words)
	}
	t.Setenv("AWS_PROFILE", "typo")
	refused("s3://bucket/p", S3Config{Endpoint: good.Endpoint}, `profile "typo"`)

	t.Chdir(t.TempDir())
	check(t, os.Mkdir("12:00", 0o755))
	if _, err := Open(nil, "12:00", good); err != nil || strings.Contains(fmt.Sprintf("%v %+v", good, &good), secret) {
		t.Errorf("a folder with a colon in its name: %v", err)
	}
}
