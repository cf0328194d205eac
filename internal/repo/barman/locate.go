package barman

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/quote"
)

// Recognise returns nil for a store that is neither a server's folder nor a folder of
// them. Barman's configuration is used where it speaks of this very place.
func Recognise(ctx context.Context, store blob.Store, opt repo.Options) (repo.Repository, error) {
	found, err := serversIn(ctx, store)
	if err != nil {
		return nil, err
	}
	var c *config
	if !store.Remote() {
		if c, err = loadConfig(); err != nil && len(found) > 0 && opt.Warn != nil {
			opt.Warn(fmt.Sprintf("Barman's configuration cannot be read, so its folders are taken to have their usual names: %v", err))
		}
	}
	configured := c.serversAt(store.Locate(""))
	for _, dir := range configured { // a server's folder need not bear its name
		maps.DeleteFunc(found, func(_ string, s blob.Store) bool { return samePlace(dir, s.Locate("")) })
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(configured)), maps.Keys(found))
	if len(names) == 0 {
		return nil, nil
	}
	name, err := choose(store.Locate(""), names, opt.Stanza)
	if err != nil {
		return nil, err
	} else if configured[name] == "" {
		return usual(name, found[name], opt), nil
	}
	return c.open(name, opt, store, func(string) (blob.Store, error) {
		return nil, failure.Usage.Errorf("server %s is partly in S3: leave out --repo, so that Barman's configuration is followed", name)
	})
}

// Configured returns the server that Barman's configuration names, or nil if there is none.
func Configured(ctx context.Context, e *aio.Engine, opt repo.Options) (repo.Repository, blob.Store, error) {
	c, err := loadConfig()
	if err != nil {
		return nil, nil, failure.Configuration.Errorf("cannot read Barman's configuration: %w; put that right, or pass --repo", err)
	} else if c == nil || len(c.servers()) == 0 {
		return nil, nil, nil
	}
	name, err := choose(c.path, c.servers(), opt.Stanza)
	if err != nil {
		return nil, nil, err
	}
	dirs, err := c.directories(name)
	if err != nil {
		return nil, nil, failure.Configuration.Mark(err)
	}
	root, err := blob.OpenFolder(e, dirs["backup_directory"])
	if err != nil {
		return nil, nil, err
	}
	var remote blob.Store
	r, err := c.open(name, opt, root, func(url string) (blob.Store, error) {
		config, err := c.s3Config(name)
		if err != nil {
			return nil, err
		}
		config.Warn, config.Memory = opt.Warn, opt.Memory/2 // for backups, and again for WAL
		store, err := blob.Open(e, url, config)
		remote = cmp.Or(remote, store)
		return store, err
	})
	return r, cmp.Or(remote, root), err
}

// s3Config lays a server's settings over the AWS variables. As in Barman, a profile
// comes before their keys.
func (c *config) s3Config(server string) (blob.S3Config, error) {
	s3, values := blob.S3ConfigFromEnv(), map[string]string{}
	for _, key := range []string{"aws_profile", "aws_region", "aws_sse_customer_key"} {
		section := server
		if _, own := c.sections[server][key]; !own {
			section = global
		}
		var err error
		if values[key], err = c.get(section, key, map[string]string{"name": server}); err != nil {
			return s3, failure.Configuration.Mark(err)
		}
	}
	if values["aws_sse_customer_key"] != "" {
		return s3, failure.Unsupported.Errorf("pgahead cannot do as Barman's setting aws_sse_customer_key asks: pass --repo a mount or a copy of the repository")
	}
	if s3.Profile, s3.Region = values["aws_profile"], cmp.Or(values["aws_region"], s3.Region); s3.Profile != "" {
		s3.AccessKey, s3.SecretKey, s3.SessionToken = "", "", ""
	}
	return s3, nil
}

func choose(place string, names []string, wanted string) (string, error) {
	slices.Sort(names)
	switch names = slices.Compact(names); {
	case slices.Contains(names, wanted):
		return wanted, nil
	case wanted != "":
		return "", failure.Usage.Errorf("%s has no Barman server %q: pass --stanza with one of %q", place, wanted, names)
	case len(names) > 1:
		return "", failure.Usage.Errorf("%s has several Barman servers: pass --stanza with one of %q", place, names)
	}
	return names[0], nil
}

// serversIn returns the store itself if it is a server's folder, and else those in it.
func serversIn(ctx context.Context, store blob.Store) (map[string]blob.Store, error) {
	if is, err := isServer(ctx, store); is || err != nil {
		return map[string]blob.Store{path.Base(store.Locate("")): store}, err
	}
	objects, err := store.List(ctx, "")
	if err != nil {
		return nil, err
	}
	found, unreadable := map[string]blob.Store{}, map[string]blob.Store{}
	for _, o := range objects {
		if !o.Mode.IsDir() || o.Name == "lost+found" || o.Name[0] == '.' {
			continue
		}
		if is, err := isServer(ctx, store.Sub(o.Name)); err != nil {
			unreadable[o.Name] = store.Sub(o.Name)
		} else if is {
			found[o.Name] = store.Sub(o.Name)
		}
	}
	if len(found) > 0 {
		maps.Copy(found, unreadable) // so that the one which can be read is not chosen unasked
	}
	return found, ctx.Err()
}

func isServer(ctx context.Context, store blob.Store) (bool, error) {
	for _, dir := range []string{"base", "meta", wals} {
		objects, err := store.List(ctx, dir)
		if err != nil {
			return false, err
		}
		if slices.ContainsFunc(objects, func(o blob.Object) bool {
			return isID(strings.TrimSuffix(o.Name, "-"+infoFile)) || dir == wals && (isSubfolder(o.Name) || strings.HasSuffix(o.Name, "xlog.db"))
		}) {
			return true, nil
		}
	}
	return false, nil
}

// serversAt returns the folders of the servers that have place as theirs, or as their home.
func (c *config) serversAt(place string) map[string]string {
	if c == nil {
		return nil
	}
	folders := map[string]string{}
	for _, name := range c.servers() {
		if dirs, err := c.directories(name); err == nil && (samePlace(dirs["backup_directory"], place) || samePlace(dirs["barman_home"], place)) {
			folders[name] = dirs["backup_directory"]
		}
	}
	return folders
}

func samePlace(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}

// usual returns a server whose folders have Barman's default names.
func usual(name string, store blob.Store, opt repo.Options) *server {
	s := &server{name: name, place: store.Locate(""), base: store.Sub("base"), meta: store.Sub("meta"), opt: opt}
	s.archive = &archive{server: name, index: store.Sub(wals), folders: map[string]blob.Store{
		wals: store.Sub(wals), incoming: store.Sub(incoming), streaming: store.Sub(streaming),
	}}
	if store.Remote() {
		s.command = cloudCommand(s.place)
	}
	return s
}

// open reaches a server's folders from root, which is any folder, and its URLs with openURL.
func (c *config) open(name string, opt repo.Options, root blob.Store, openURL func(string) (blob.Store, error)) (repo.Repository, error) {
	dirs, err := c.directories(name)
	if err != nil {
		return nil, failure.Configuration.Mark(err)
	}
	at := func(place, inCloud string) (store blob.Store) {
		switch scheme, _, isURL := strings.Cut(place, "://"); {
		case err != nil:
		case !isURL:
			place, err = filepath.Rel(root.Locate(""), place)
			store = root.Sub(place)
		case scheme == "s3":
			store, err = openURL(strings.TrimSuffix(place, "/") + "/" + name + "/" + inCloud)
		default:
			err = failure.Unsupported.Errorf("server %s is kept in %s:// storage, and pgahead reads only folders and S3: pass --repo a mount or a copy of it", name, scheme)
		}
		return store
	}
	s := &server{name: name, place: dirs["backup_directory"], command: c.command(name, blob.IsRemote(dirs["wals_directory"])), opt: opt}
	s.base, s.meta = at(dirs["basebackups_directory"], "base"), at(s.place+"/meta", "")
	s.archive = &archive{server: name, index: at(dirs["xlogdb_directory"], wals), folders: map[string]blob.Store{
		wals: at(dirs["wals_directory"], wals), incoming: at(dirs["incoming_wals_directory"], ""), streaming: at(dirs["streaming_wals_directory"], ""),
	}}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// command is what Barman gives a standby on its own machine.
func (c *config) command(server string, walInCloud bool) string {
	if walInCloud { // get-wal refuses such a server
		return "barman --config " + quote.CommandWord(c.path) + " cloud-wal-restore " + quote.CommandWord(server) + " %f %p"
	}
	return "barman --config " + quote.CommandWord(c.path) + " get-wal " + quote.CommandWord(server) + " %f > %p"
}

func cloudCommand(place string) string {
	destination, server := path.Split(strings.TrimSuffix(place, "/"))
	if destination == "s3://" {
		return ""
	}
	command := "barman-cloud-wal-restore"
	if endpoint := blob.S3ConfigFromEnv().Endpoint; endpoint != "" {
		if !strings.Contains(endpoint, "://") {
			endpoint = "https://" + endpoint
		}
		u, err := url.Parse(endpoint)
		if err != nil {
			return ""
		}
		command += " --endpoint-url " + quote.CommandWord(u.Scheme+"://"+u.Host)
	}
	return command + " " + quote.CommandWord(strings.TrimSuffix(destination, "/")) + " " + quote.CommandWord(server) + " %f %p"
}
