package afterlife

import (
	"math/rand/v2"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

type origin string

const (
	crashedPrimary  origin = "crashed primary"
	backupOfPrimary origin = "backup of a primary"
	backupOfStandby origin = "backup of a standby"
	stoppedStandby  origin = "stopped standby"
	crashedStandby  origin = "crashed standby"
)

type source string

const (
	noSource      source = "none"
	plainFolder   source = "--archive"
	gzipFolder    source = "--archive of gzip"
	copyCommand   source = "cp"
	scriptCommand source = "script"
	moveCommand   source = "mv"
)

type timelines string

const (
	oneTimeline timelines = "one"
	switched    timelines = "switch"    // the primary goes on to 2
	siblings    timelines = "siblings"  // a scratch copy takes 2, and the primary 3
	abandoned   timelines = "abandoned" // a scratch copy takes 2, and the primary stays on 1
)

type runs string

const (
	oneRun      runs = "one"
	promoteNext runs = "default, then --promote"
	wrongTarget runs = "a target that is never reached, then --target-none"
)

// A plan is all that a seed decides.
type plan struct {
	Server pgtest.Install
	Origin origin
	Signal string // the signal file, if any

	// The WAL to replay.
	Rounds          int // each has a checkpoint and ends a segment
	Timelines       timelines
	ForkEarly       bool // before the subject is taken
	Subtransactions bool // more than a snapshot can list are open at the last checkpoints
	MoreConnections bool // the primary raises max_connections
	ArchiverBehind  bool

	// The recovery.
	Source    source
	Target    string // the end of a recovery_target_* name, or "immediate"
	Exclusive bool
	Action    string
	Flags     bool // source and target are given as flags
	Promote   bool
	Runs      runs
	Restore   bool // the subject is a repository, and pgahead makes the cluster from it

	// The subject's settings and layout.
	ArchiveMode     string
	KeepMB          int
	Slot            bool
	Summarize       bool
	Streams         bool // it has primary_conninfo
	LinkedWAL       bool
	Tablespace      bool
	ConfigElsewhere bool
	CommandLine     bool // what governs pg_wal is set there

	// Logical gives a standby a logical slot. With Conflict the primary then removes rows that it needs.
	Logical, Conflict bool

	// The costly parts of the later life.
	Cascade, Sibling, SiblingRestores, NewBackup, OldBackup bool
}

func (p plan) standby() bool { return p.Origin == stoppedStandby || p.Origin == crashedStandby }
func (p plan) backup() bool  { return p.Origin == backupOfPrimary || p.Origin == backupOfStandby }
func (p plan) folder() bool  { return p.Source == plainFolder || p.Source == gzipFolder }

// keepsAll reports whether pg_wal should reach back to the first backup.
func (p plan) keepsAll() bool { return p.Slot || p.KeepMB == 64 }

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func draw(seed uint64, installs []pgtest.Install, restore bool) plan {
	r := rand.New(rand.NewPCG(seed, 0))
	oneIn := func(n int) bool { return r.IntN(n) == 0 }
	p := plan{
		Server: installs[seed%uint64(len(installs))],
		Origin: pick(r, crashedPrimary, backupOfPrimary, backupOfPrimary, backupOfStandby, stoppedStandby, stoppedStandby, crashedStandby),
		Signal: pick(r, "recovery.signal", "recovery.signal", "standby.signal"),

		Rounds: 1 + r.IntN(4), Timelines: pick(r, oneTimeline, oneTimeline, switched, siblings, abandoned), ForkEarly: oneIn(4),
		Subtransactions: oneIn(3), MoreConnections: oneIn(8), ArchiverBehind: oneIn(2),

		Source: pick(r, noSource, plainFolder, gzipFolder, copyCommand, scriptCommand, moveCommand),
		Target: pick(r, "", "", "", "", "time", "xid", "lsn", "name", "immediate"), Exclusive: oneIn(3),
		Action: pick(r, "pause", "pause", "promote", "shutdown"), Flags: oneIn(2), Promote: oneIn(2),
		Runs: pick(r, oneRun, oneRun, promoteNext, wrongTarget),

		ArchiveMode: pick(r, "off", "on", "on", "always"), KeepMB: pick(r, 0, 0, 7, 64), Slot: oneIn(3), Summarize: oneIn(2),
		Streams: !oneIn(3), LinkedWAL: oneIn(4), Tablespace: oneIn(4), ConfigElsewhere: oneIn(4), CommandLine: oneIn(3),

		Cascade: oneIn(3), Sibling: oneIn(2), SiblingRestores: oneIn(2), NewBackup: oneIn(2), OldBackup: oneIn(3),
	}
	if restore {
		p.fitRestore(pick(r, backupOfPrimary, backupOfPrimary, backupOfStandby))
	}
	p.fitRecovery()
	p.fitLife()
	p.Logical = oneIn(2) && p.standby() && p.Server.Major >= 16
	p.Conflict = oneIn(2) && p.Logical
	return p
}

// fitRestore keeps the choices that the command "restore" has.
func (p *plan) fitRestore(from origin) {
	p.Restore, p.Origin, p.Flags, p.Runs, p.ConfigElsewhere = true, from, true, oneRun, false
	if !p.Promote || p.Source == noSource {
		p.Signal = "standby.signal"
	}
}

// fitRecovery drops the choices that the origin and the source rule out.
func (p *plan) fitRecovery() {
	switch {
	case p.Origin == crashedPrimary:
		p.Signal, p.Source, p.Target, p.Promote = "", noSource, "", false
	case p.standby():
		p.Signal = "standby.signal"
	case p.Source == noSource:
		p.Target = ""
		if p.Signal == "recovery.signal" {
			p.Signal = ""
		}
	}
	// A target before the fork is left out: the server then writes a history that
	// runs backwards, and pgahead does not imitate it.
	if p.Source == noSource || p.Target == "immediate" {
		p.ForkEarly, p.MoreConnections = true, false
	}
	if p.Signal == "" || p.Runs == promoteNext && !p.Promote || p.Runs == wrongTarget && p.Target != "" {
		p.Runs = oneRun
	}
	p.Exclusive = p.Exclusive && (p.Target == "time" || p.Target == "xid" || p.Target == "lsn")
	p.Flags = p.Signal != "" && (p.Flags || p.folder())
	p.ArchiverBehind = p.ArchiverBehind && p.Origin == crashedPrimary
}

func (p *plan) fitLife() {
	p.Streams = p.Streams && p.Signal == "standby.signal"
	p.Summarize = p.Summarize && p.Server.Major >= 17
	// A backup has neither slots nor postmaster.opts.
	p.Slot = p.Slot && !p.backup()
	p.CommandLine = p.CommandLine && !p.backup()
	p.Cascade = p.Cascade || p.Slot
	p.SiblingRestores = p.Sibling && (p.SiblingRestores || !p.keepsAll())
	p.OldBackup = p.OldBackup && p.ArchiveMode != "off"
}
