package afterlife

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func TestAfterlife(t *testing.T) { eachSeed(t, false, 16) }

func TestAfterlifeOfRestore(t *testing.T) { eachSeed(t, true, 6) }

func eachSeed(t *testing.T, restore bool, seeds uint64) {
	binary := os.Getenv("PGAHEAD_BINARY")
	if binary == "" {
		binary = pgtest.Binary(t)
	}
	installs := pgtest.All(t)
	if testing.Short() {
		seeds = 2
	}
	first := pgtest.Seed(t)
	for i := range pgtest.Number(t, "PGAHEAD_SEEDS", seeds) {
		seed := first + i
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			p := draw(seed, installs, restore)
			t.Logf("plan: %s", p)
			if report := compare(t, p, binary); report != "" {
				t.Errorf("%s\nRepeat with: PGAHEAD_SEED=%d PGAHEAD_SEEDS=1 PGAHEAD_KEEP=1 go test ./internal/testkit/proof/afterlife", report, seed)
			}
		})
	}
}

// compare returns what went differently after pgahead, or wrong in the test itself.
func compare(t *testing.T, p plan, binary string) string {
	root := pgtest.Dir(t)
	s := &scene{plan: p, t: t, dir: filepath.Join(root, "scene")}
	saved := filepath.Join(root, "saved")
	if err := attempt(func() { s.build(); must(pgserver.CopyTree(t.Context(), s.dir, saved)) }); err != nil {
		return fmt.Sprintf("building the scene: %v\n%s", err, s.primary.LogTail())
	}

	reference := &life{scene: s, recoverer: &serverAlone{scene: s}, reference: true}
	err := reference.liveAndRetire("server")
	if reference.summarizerStuck() {
		// It does at some timeline switches, and is then no model for what pg_wal holds.
		t.Logf("going on without summarize_wal, since after the server's own recovery it is %s", reference.summarizer)
		p.Summarize = false
		return compare(t, p, binary)
	} else if err != nil {
		return fmt.Sprintf("with the server alone: %v\n%s", err, s.subject.LogTail())
	}
	for _, topic := range reference.notes.topics {
		if testing.Verbose() && !strings.HasPrefix(topic.what, "setting ") {
			t.Logf("%s, %s: %s", topic.stage, topic.what, reference.notes.seen[topic])
		}
	}

	if err := os.Rename(saved, s.dir); err != nil {
		return err.Error()
	}
	pgahead := &withPgahead{scene: s, binary: binary}
	ours := &life{scene: s, recoverer: pgahead, shared: reference.shared}
	if binary == "none" { // what differs then is the test's own noise
		ours.recoverer, ours.reference = &serverAlone{scene: s}, true
	}
	err = ours.liveAndRetire("pgahead")
	list := differences(reference.notes, ours.notes, err != nil)
	if err != nil {
		list = append(list, "the life was cut short: "+err.Error())
	}
	if len(list) == 0 {
		return ""
	}
	return fmt.Sprintf("%d differences:\n- %s\n%s", len(list), strings.Join(list, "\n- "), strings.ReplaceAll(pgahead.transcript.String(), s.dir+"/", ""))
}

// liveAndRetire lives the life, and moves the scene aside with the servers' logs.
func (l *life) liveAndRetire(name string) error {
	err := attempt(l.live)
	if retired := attempt(func() {
		for _, n := range l.nodes {
			n.crash()
			if log := n.Log(); log != "" {
				write(n.Dir+".log", log)
			}
		}
		must(os.Rename(l.dir, filepath.Join(filepath.Dir(l.dir), name)))
	}); retired != nil {
		l.t.Fatal(retired)
	}
	return err
}

// String lists the choices that are not zero.
func (p plan) String() string {
	var parts []string
	for field, value := range reflect.ValueOf(p).Fields() {
		if value.Kind() == reflect.Bool && value.Bool() {
			parts = append(parts, field.Name)
		} else if !value.IsZero() {
			parts = append(parts, fmt.Sprintf("%s=%v", field.Name, value))
		}
	}
	return strings.Join(parts, ", ")
}
