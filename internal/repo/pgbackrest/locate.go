package pgbackrest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/sys/failure"
)

// Configured returns the repository that pgBackRest's files and variables name, or nil
// if this machine has none of them and nothing in pgBackRest's default place.
func Configured(ctx context.Context, e *aio.Engine, opt repo.Options) (repo.Repository, blob.Store, error) {
	c, err := loadConfig()
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read pgBackRest's configuration: %w; put that right, or pass --repo", err)
	}
	if _, err := os.Stat(defaultRepoPath); len(c.files) == 0 && len(c.variables) == 0 && errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	stanza, err := c.chooseStanza(cmp.Or(opt.Stanza, variable("stanza")))
	if err != nil {
		return nil, nil, err
	}
	s, err := c.chooseRepository(stanza, warner(opt))
	if err != nil {
		return nil, nil, err
	}
	store, err := s.openStore(e, opt)
	if err != nil {
		return nil, nil, err
	}
	if stanza, err = findStanza(ctx, store, stanza); err != nil {
		return nil, nil, err
	} else if stanza == "" {
		return nil, nil, failure.NoBackup.Errorf("%s, which is pgBackRest's repo%d, holds no stanza: pass --repo", store.Locate(""), s.number)
	}
	r, err := open(ctx, store, stanza, s, opt)
	return r, store, err
}

// chooseStanza returns "" if only the repository can tell.
func (c config) chooseStanza(wanted string) (string, error) {
	stanzas := c.stanzas()
	if wanted != "" || len(stanzas) == 0 {
		return wanted, nil
	} else if len(stanzas) > 1 {
		return "", failure.Usage.Errorf("pgBackRest's configuration has several stanzas: pass --stanza with one of %q", stanzas)
	}
	return stanzas[0], nil
}

// chooseRepository never falls back on another repository, which may hold less.
func (c config) chooseRepository(stanza string, warn func(string)) (settings, error) {
	all := c.repositories(stanza)
	if len(all) == 0 {
		all = []settings{{number: 1, usesFiles: len(c.files) > 0}}
	}
	var numbers []string
	for _, s := range all {
		numbers = append(numbers, fmt.Sprint(s.number))
	}
	chosen := variable("repo")
	i := slices.Index(numbers, cmp.Or(chosen, numbers[0]))
	if i < 0 {
		return settings{}, failure.Configuration.Errorf("%s is %q, and pgBackRest's configuration has only the repositories %s", variableName("repo"), chosen, strings.Join(numbers, ", "))
	} else if chosen == "" && len(all) > 1 {
		warn(fmt.Sprintf("pgBackRest has the repositories %s, and pgahead reads only repo%s; set %s to the number of another", strings.Join(numbers, ", "), numbers[0], variableName("repo")))
	}
	return all[i], all[i].check()
}

const wayRound = "pass --repo a mount or a copy of the repository, or restore with pgBackRest and then run pgahead recover"

func (s settings) openStore(e *aio.Engine, opt repo.Options) (blob.Store, error) {
	switch host := s.get("host"); {
	case host.text != "":
		return nil, failure.Unsupported.Errorf("%s in %s puts the repository on another machine, which pgahead cannot ask: %s", s.option("host"), host.origin, wayRound)
	case s.location() == "":
		return nil, failure.Unsupported.Errorf("%s is %q in %s, and pgahead reads only folders and S3: %s", s.option("type"), s.kind(), s.get("type").origin, wayRound)
	case s.kind() != "s3":
		return blob.OpenFolder(e, s.location())
	case s.get("s3-bucket").text == "" || s.endpoint() == "":
		return nil, failure.Configuration.Errorf("%s is s3 in %s: set %s and %s too", s.option("type"), s.get("type").origin, s.option("s3-bucket"), s.option("s3-endpoint"))
	}
	c, err := s.s3Config(opt)
	if err != nil {
		return nil, err
	}
	return blob.Open(e, s.location(), c)
}
