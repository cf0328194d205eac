package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/replay/basefiles"
	"github.com/pgahead/pgahead/internal/replay/pagestore"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/units"
)

// maxListed bounds the damaged pages that are listed.
const maxListed = 100_000

// Damage is what is wrong with a backup.
type Damage struct {
	Objects []DamagedObject         `json:"objects,omitempty"`
	Pages   []basefiles.DamagedPage `json:"pages,omitempty"`
	// Unlisted counts the pages past the limit of Pages.
	Unlisted int64 `json:"unlisted,omitempty"`
}

// DamagedObject is an object of the repository that is missing, cut short or altered.
type DamagedObject struct {
	Object  string `json:"object"`
	Problem string `json:"problem"`
}

// Count is the number of findings.
func (d *Damage) Count() int { return len(d.Objects) + len(d.Pages) + int(d.Unlisted) }

func (d *Damage) add(more Damage) {
	for _, o := range more.Objects {
		if !slices.Contains(d.Objects, o) {
			d.Objects = append(d.Objects, o)
		}
	}
	room := min(len(more.Pages), maxListed-len(d.Pages))
	d.Pages, d.Unlisted = append(d.Pages, more.Pages[:room]...), d.Unlisted+int64(len(more.Pages)-room)
}

func (d *Damage) sort() {
	order := func(a, b basefiles.DamagedPage) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Block, b.Block))
	}
	slices.SortStableFunc(d.Pages, order)
	d.Pages = slices.CompactFunc(d.Pages, func(a, b basefiles.DamagedPage) bool { return order(a, b) == 0 })
}

func (d *destination) damagedObject(e *repo.DamageError) {
	d.journal.note(entry{Damage: &Damage{Objects: []DamagedObject{{e.Object, e.Problem}}}})
}

func (d *destination) damagedPage(e *pagestore.PageError) {
	p := basefiles.DamagedPage{File: strings.TrimPrefix(e.Path, d.path+string(filepath.Separator)), Block: e.Block}
	if p.Reason = fmt.Sprintf("it is missing, and the record at %s changes it", e.Missing); e.Damage != nil {
		p.Reason = e.Damage.Error()
	}
	d.journal.note(entry{Damage: &Damage{Pages: []basefiles.DamagedPage{p}}})
}

// findDamage follows replay. Damage is an error unless the request keeps it.
func (a *attempt) findDamage(ctx context.Context) error {
	found, unsure := &a.result.Damage, 0
	*found = Damage{}
	found.add(a.to.journal.damage)
	err := a.files.DamagedPages(ctx, a.dir.Data, func(p basefiles.DamagedPage) {
		if a.result.HeldBackInBackup {
			unsure++
		} else {
			found.add(Damage{Pages: []basefiles.DamagedPage{p}})
		}
	})
	if found.sort(); unsure > 0 {
		a.req.warnf("%s of the backup failed their checks, and may be torn ones that the server's replay will overwrite: run pgahead verify afterwards", units.Count(unsure, "page"))
	}
	switch {
	case err != nil || found.Count() == 0 || a.req.KeepDamaged:
		return err
	case len(found.Objects) > 0:
		return &repo.DamageError{Object: found.Objects[0].Object, Problem: found.Objects[0].Problem}
	}
	const shown = 5
	var list []string
	for _, p := range found.Pages[:min(shown, len(found.Pages))] {
		list = append(list, fmt.Sprintf("\n- block %d of %s: %s", p.Block, p.File, p.Reason))
	}
	return repo.Damaged("the backup "+a.info.Label, "has %s that the WAL does not overwrite:%s", units.Count(found.Count(), "damaged page"), strings.Join(list, ""))
}

// adviseOnDamage adds the way on to an error about a damaged backup.
func (j *job) adviseOnDamage(used repo.Info, err error) error {
	_, badPage := errors.AsType[*pagestore.PageError](err)
	_, badObject := errors.AsType[*repo.DamageError](err)
	if kind := failure.KindOf(err); !badPage && !badObject || kind == failure.DamagedWAL {
		return err
	}
	advice := "There is no older backup."
	if older, ok := j.olderThan(used, err.Error()); ok {
		advice = fmt.Sprintf("Try the older backup, with --backup %s.", older.Label)
	}
	if !j.to.scratch {
		advice += " To finish with what is there, run again with --keep-damaged"
	}
	return failure.DamagedBackup.Errorf("%w\n%s", err, advice)
}

// olderThan returns the newest backup before a damaged one that does not build on the
// damage. The message names the object, and so which of the chain has it.
func (j *job) olderThan(used repo.Info, message string) (repo.Info, bool) {
	byLabel := func(label string) int {
		return slices.IndexFunc(j.backups, func(b repo.Info) bool { return b.Label == label })
	}
	before := byLabel(used.Label)
	for i := before; i > 0 && j.backups[i].Parent != ""; {
		parent := byLabel(j.backups[i].Parent)
		if parent < 0 || parent >= i {
			break
		}
		if i = parent; strings.Contains(message, j.backups[i].Label+"/") {
			before = i
		}
	}
	for _, b := range slices.Backward(j.backups[:max(before, 0)]) {
		if b.Problem == nil && (b.SystemID == used.SystemID || b.SystemID == 0 || used.SystemID == 0) {
			return b, true
		}
	}
	return repo.Info{}, false
}
