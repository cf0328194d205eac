package walsource

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// impossibleNames are two for a segment and two for a history file. No cluster has
// a timeline 0. They are low, so that a command which fails from some segment on
// does not pass that failure off as its "absent".
var impossibleNames = []string{"000000000000000000000001", "000000000000000000000002", "00000000.history", "00000000.history"}

// incidental matches what differs between two failures of one kind. Other numbers
// stay, since 404 and 403 mean different things.
var incidental = lazyre.New(strings.Join([]string{
	spoolPrefix + `[-\w]+(/\.?[ft]\d+-)?`, `\b[ft]\d+-`, // our paths
	`[0-9A-F]{24}(\.partial)?`, `[0-9A-F]{16}`, `[0-9A-F]{8}\.history`, // names, and their folders
	`\d{4}[-/]\d\d[-/]\d\dT?`, `\d\d?:\d\d:\d\d([.,]\d+)?`, `\b\d{8}T\d{6}`, `\b\d{10,}(\.\d+)?\b`,
	`\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b`, `\b(\d\d? )?(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\b( \d\d?\b)?`,
	`\b(\d+[hm])*\d+(\.\d+)? ?(ns|µs|us|ms|s|secs?|seconds?|milliseconds?)\b`,
	`\b\[\d+\]`, `(?i:\b(pid|process)[ =:]+\d+)`, `exec-id=\S+`,
}, "|"))

var (
	wordPattern = lazyre.New(`[^\s"',;:=&()\[\]{}<>]+`)
	identifier  = lazyre.New(`\d|.{8}`)
	httpStatus  = lazyre.New(`^(40[0134]|429|50[0234])$`)
)

// answer is how a command failed, without what is incidental.
type answer struct {
	status int
	words  []string // "" stands for any word
	sample *CommandError
}

func answerOf(f *fetch) *answer {
	if f.exit == nil || f.err == nil {
		return nil
	}
	return &answer{f.exit.Status, wordPattern.FindAllString(incidental.ReplaceAllString(f.exit.Output, "*"), -1), f.exit}
}

func (a *answer) covers(b *answer) bool {
	return a != nil && b != nil && a.status == b.status &&
		slices.EqualFunc(a.words, b.words, func(x, y string) bool { return x == "" || x == y })
}

// merge returns an answer that covers two, if they differ in no more than
// identifiers such as a request's. Otherwise it returns the first.
func merge(a, b *answer) (merged *answer, ok bool) {
	if a == nil || b == nil || a.status != b.status || len(a.words) != len(b.words) {
		return a, false
	}
	words := slices.Clone(a.words)
	for i, x := range a.words {
		if y := b.words[i]; x != y {
			if !identifier.MatchString(x) || !identifier.MatchString(y) || httpStatus.MatchString(x) && httpStatus.MatchString(y) {
				return a, false
			}
			words[i] = ""
		}
	}
	return &answer{a.status, words, a.sample}, true
}

// absence is a command's answer for each kind of file that is not there.
type absence struct{ segment, history *answer }

func (a *absence) of(name string) *answer {
	if isHistory(name) {
		return a.history
	}
	return a.segment
}

// lesson is what has been learnt about a command's "absent". It is learnt before
// the first fetch, because by the last the source may be down, and would fail for
// any name in the same way. It may have been down at first, too. So the lesson is
// checked after the first delivery, and replaced by one that a delivery follows.
type lesson struct {
	known, candidate *absence
	check            *fetch
	checked          bool
	changes          int
}

// maxChanges ends the checks for a command that never fails twice alike.
const maxChanges = 3

func (l *lesson) matches(f *fetch) bool {
	return l.known != nil && isAbsent(f.err) && l.unlike(f) == nil
}

// unlike returns a lesson that a failure does not fit. While it is unsettled which
// of two is right, the failure has to fit both.
func (l *lesson) unlike(f *fetch) *absence {
	for _, a := range []*absence{l.known, l.candidate} {
		if a != nil && !a.of(f.name).covers(answerOf(f)) {
			return a
		}
	}
	return nil
}

// succeeds reports whether the command exits with status 0 for an absent segment.
func (l *lesson) succeeds() bool {
	return l.known == nil || l.known.segment != nil && l.known.segment.status == 0
}

// confirm notes that the source has just worked. It may not have a moment before,
// so a new lesson is checked in its turn.
func (l *lesson) confirm() {
	if l.candidate != nil {
		*l = lesson{known: l.candidate, changes: l.changes + 1, checked: l.changes+1 >= maxChanges}
	}
}

func (c *Command) learn(ctx context.Context) error {
	if c.lesson.known != nil {
		return nil
	}
	// No real file is at stake, so even a command that consumes may run beside itself.
	learnt, steady, err := c.askImpossible(ctx, c.pace.width())
	if err == nil && !steady {
		learnt, _, err = c.askImpossible(ctx, 1)
	}
	c.lesson.known = learnt
	return err
}

func (c *Command) askImpossible(ctx context.Context, width int) (learnt *absence, steady bool, err error) {
	trials, err := c.together(ctx, impossibleNames, true, width)
	if err != nil {
		return nil, false, err
	}
	segment, segmentOK := merge(answerOf(trials[0]), answerOf(trials[1]))
	history, historyOK := merge(answerOf(trials[2]), answerOf(trials[3]))
	steady = segmentOK && historyOK && (width == 1 || segment.status == history.status)
	return &absence{segment, history}, steady, nil
}

// review checks the lesson once a file has been delivered. The check runs in the
// background if it may. With wait set, review only sees a begun check through.
func (c *Command) review(ctx context.Context, delivered string, wait bool) error {
	l := &c.lesson
	if l.checked || wait && l.check == nil {
		return nil
	}
	if l.check == nil {
		if !c.mayOverlap() || c.pace.width() == 1 {
			wait = true
			if err := c.drain(ctx); err != nil {
				return err
			}
		}
		l.check = c.start(impossibleNames[0], true)
	}
	if !wait && !l.check.finished() {
		return nil
	}
	if err := c.wait(ctx, l.check); err != nil {
		return err
	}
	if l.checked = true; l.known.segment.covers(answerOf(l.check)) {
		return nil
	}
	return c.relearn(ctx, delivered)
}

func (c *Command) relearn(ctx context.Context, delivered string) (err error) {
	if c.lesson.candidate, _, err = c.askImpossible(ctx, 1); err != nil || c.consumes || delivered == "" {
		return err
	}
	again, err := c.alone(ctx, delivered, true)
	if err == nil && again.err == nil {
		c.lesson.confirm()
	}
	return err
}

// identity tells this command, with its source in this state, from others.
func (c *Command) identity() string {
	text := c.template
	if known := c.lesson.known; known != nil && known.segment != nil {
		text += fmt.Sprintf("\x00%d %q", known.segment.status, known.segment.words)
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
}

// Delivered reports whether the command is known to work: it has delivered a file,
// or an earlier run of it took one from the archive that this run has asked for.
func (c *Command) Delivered() bool { return c.delivered || c.consumed.vouchesFor(c.identity()) }

// Miss describes the last failed fetch of a file, or returns "".
func (c *Command) Miss(name string) string {
	switch f := c.failed[name]; {
	case f == nil || f.exit == nil:
		return ""
	case f.exit.Status != 0:
		return f.exit.Error()
	case isAbsent(f.err):
		return "nothing was written, though " + f.exit.Error()
	default:
		return fmt.Sprintf("%v, but %v", f.exit, f.err)
	}
}

// Doubt returns an error if the command's failure for a file may mean something
// other than that the file is absent.
func (c *Command) Doubt(ctx context.Context, name string) error {
	f := c.failed[name]
	if f == nil {
		return nil
	}
	if err := c.review(ctx, c.opened, true); err != nil {
		return err
	}
	if !c.lesson.matches(f) {
		if other := c.lesson.unlike(f); other != nil && other.of(name) != nil && isAbsent(f.err) {
			return fmt.Errorf("restore_command did not fail for %s as it does for an absent file: %s; for an absent file, %v", name, c.Miss(name), other.of(name).sample)
		}
		return fmt.Errorf("restore_command did not fail for %s as it would for an absent file: %v", name, f.err)
	}
	if c.opts.Follow {
		return nil // the caller polls, and each look would cost a fetch
	}
	lost, err := c.lostWitness(ctx)
	if lost != nil {
		return fmt.Errorf("restore_command no longer finds %s, which it has delivered twice, so the archive may have gone: %v", lost.name, lost.exit)
	}
	return err
}
