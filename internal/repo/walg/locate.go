package walg

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/quote"
)

// ownStanza asks for WAL-G's settings, in commands that otherwise use no repository. WAL-G
// itself has no name for a cluster.
const ownStanza = "wal-g"

// Recognise returns nil for a store that is not a prefix of WAL-G's. The variables always
// count, and the configuration file if the settings name this very place.
func Recognise(ctx context.Context, store blob.Store, opt repo.Options) (repo.Repository, error) {
	if is, err := isRepository(ctx, store); !is || err != nil {
		return nil, err
	} else if opt.Stanza != "" && opt.Stanza != ownStanza {
		return nil, failure.Usage.Errorf("%s is WAL-G's, and has one cluster: leave out --stanza", store.Locate(""))
	}
	s, unread := settingsFor(store.Locate(""))
	r := newRepository(store, s, opt)
	if unread != nil {
		r.warnf("%v. Only the variables count", unread)
	}
	if !s.moved && s.hasFailover() {
		r.warnf("backups and WAL in WALG_FAILOVER_STORAGES are not read, so the WAL may end early")
	}
	return r, nil
}

func isRepository(ctx context.Context, store blob.Store) (bool, error) {
	objects, err := store.List(ctx, "")
	return slices.ContainsFunc(objects, func(o blob.Object) bool { return o.Mode.IsDir() && (o.Name == backupsFolder || o.Name == walFolder) }), err
}

// Configured returns the repository that WAL-G's settings name, or nil if they name none.
func Configured(ctx context.Context, e *aio.Engine, opt repo.Options) (repo.Repository, blob.Store, error) {
	if opt.Stanza != "" && opt.Stanza != ownStanza {
		return nil, nil, nil // it is another tool's word
	}
	s, err := loadSettings()
	if err != nil {
		return nil, nil, failure.Configuration.Errorf("%v. Put that right, or pass --repo", err)
	}
	place, err := s.place()
	if place == "" && err == nil && opt.Stanza != "" {
		return nil, nil, failure.Usage.Errorf("WAL-G's settings name no repository: set WALG_S3_PREFIX, WALG_FILE_PREFIX or WALG_CONFIG_PATH, or pass --repo")
	} else if place == "" || err != nil {
		return nil, nil, err
	} else if s.hasFailover() {
		return nil, nil, failure.Unsupported.Errorf("the newest WAL may be in WALG_FAILOVER_STORAGES, which pgahead does not read: move it with wal-g st transfer, and then pass --repo")
	}
	var config blob.S3Config
	if blob.IsRemote(place) {
		if config, err = s.s3Config(opt); err != nil {
			return nil, nil, err
		}
	}
	store, err := blob.Open(e, place, config)
	if err != nil {
		return nil, nil, err
	}
	if is, err := isRepository(ctx, store); err != nil {
		return nil, nil, err
	} else if !is {
		return nil, nil, failure.NoBackup.Errorf("WAL-G's settings name %s, which holds no backup and no WAL", store.Locate(""))
	}
	return newRepository(store, s, opt), store, nil
}

// S3Config returns how to reach a location that the user has named, if WAL-G's settings name it too.
func S3Config(location string, opt repo.Options) (_ blob.S3Config, named bool, err error) {
	if !blob.IsRemote(location) {
		return blob.S3Config{}, false, nil
	}
	s, unread := settingsFor(location)
	if aws := blob.S3ConfigFromEnv(); unread != nil && aws.AccessKey+aws.Endpoint == "" && opt.Warn != nil {
		// It may name another server than AWS, with a bucket of the same name.
		opt.Warn("cannot tell whether WAL-G's configuration says how to reach this repository: " + unread.Error())
	}
	if s.moved {
		return blob.S3Config{}, false, nil
	}
	config, err := s.s3Config(opt)
	return config, true, err
}

func settingsFor(location string) (settings, error) {
	s, err := loadSettings()
	if !s.names(location) {
		s.file, s.moved = nil, true
	}
	return s, err
}

func (s settings) hasFailover() bool {
	storages := s.get("WALG_FAILOVER_STORAGES")
	return storages != "" && storages != "map[]"
}

// storages are in the order in which WAL-G prefers them.
var storages = []struct{ option, refusal string }{
	{"OSS_PREFIX", "Alibaba's OSS: pass --repo s3://BUCKET/PREFIX with its S3 endpoint in AWS_ENDPOINT_URL"},
	{"S3_PREFIX", ""},
	{"FILE_PREFIX", ""},
	{"GS_PREFIX", "Google Cloud Storage by gs://: pass --repo s3://BUCKET/PREFIX, with AWS_ENDPOINT_URL=https://storage.googleapis.com and an HMAC key as the AWS keys"},
	{"AZ_PREFIX", "Azure Blob Storage: pass --repo a mount by blobfuse2, or a copy"},
	{"SWIFT_PREFIX", "Swift: pass --repo a mount or a copy"},
	{"SSH_PREFIX", "another machine over SSH: pass --repo a mount by sshfs, or a copy"},
}

// place returns the folder or the URL that the settings name, or "".
func (s settings) place() (string, error) {
	for _, storage := range storages {
		prefix, name := s.option(storage.option)
		switch {
		case prefix == "":
			continue
		case storage.refusal != "":
			return "", failure.Unsupported.Errorf("%s is set, and pgahead does not read %s", name, storage.refusal)
		case blob.IsRemote(prefix) != (storage.option == "S3_PREFIX"):
			return "", failure.Configuration.Errorf("%s has the wrong form: WALG_S3_PREFIX takes s3://BUCKET/PREFIX, and WALG_FILE_PREFIX a folder", name)
		}
		prefix = strings.TrimPrefix(prefix, "file://localhost")
		if inner := strings.Trim(s.get("WALG_STORAGE_PREFIX"), "/"); inner != "" {
			prefix = strings.TrimRight(prefix, "/") + "/" + inner
		}
		return prefix, nil
	}
	return "", nil
}

func (s settings) names(location string) bool {
	place, _ := s.place()
	if !blob.IsRemote(location) {
		ours, errOurs := os.Stat(location)
		theirs, errTheirs := os.Stat(place)
		return errOurs == nil && errTheirs == nil && os.SameFile(ours, theirs)
	}
	// A bucket on another server is another place, and must not be sent the file's keys.
	asked, filed := endpointURL(blob.S3ConfigFromEnv().Endpoint), endpointURL(s.file["AWS_ENDPOINT"])
	return strings.TrimRight(place, "/") == strings.TrimRight(location, "/") && (asked == "" || filed == "" || asked == filed)
}

func endpointURL(text string) string {
	if text != "" && !strings.Contains(text, "://") {
		text = "https://" + text
	}
	return strings.TrimRight(text, "/")
}

// s3Setting returns one that WAL-G also takes with a prefix.
func (s settings) s3Setting(name string) string {
	prefixed, _ := s.option(name)
	return cmp.Or(s.get(name), prefixed)
}

func (s settings) s3Config(opt repo.Options) (blob.S3Config, error) {
	refused := []string{"S3_SSE_C", "S3_ENDPOINT_SOURCE", "S3_REQUEST_ADDITIONAL_HEADERS", "S3_USE_YC_SESSION_TOKEN"}
	if os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") == "" {
		refused = append(refused, "AWS_ROLE_ARN")
	}
	for _, name := range refused {
		if value := s.s3Setting(name); value != "" && value != "false" {
			return blob.S3Config{}, failure.Unsupported.Errorf("pgahead cannot do as WAL-G's setting %s asks: pass --repo a mount or a copy of the repository", name)
		}
	}
	c := blob.S3ConfigFromEnv()
	c.Endpoint, c.Region = cmp.Or(s.s3Setting("AWS_ENDPOINT"), c.Endpoint), cmp.Or(s.s3Setting("AWS_REGION"), c.Region, s.get("AWS_DEFAULT_REGION"))
	c.AccessKey = cmp.Or(s.s3Setting("AWS_ACCESS_KEY_ID"), s.s3Setting("AWS_ACCESS_KEY"))
	c.SecretKey = cmp.Or(s.s3Setting("AWS_SECRET_ACCESS_KEY"), s.s3Setting("AWS_SECRET_KEY"))
	c.SessionToken, c.CAFile, c.Memory = s.s3Setting("AWS_SESSION_TOKEN"), cmp.Or(s.s3Setting("S3_CA_CERT_FILE"), c.CAFile), opt.Memory
	c.Warn = opt.Warn
	if c.AccessKey == "" && s.get("AWS_PROFILE") != os.Getenv("AWS_PROFILE") {
		return blob.S3Config{}, failure.Configuration.Errorf("pgahead does not take AWS_PROFILE from %s: set it as a variable", s.path)
	}
	if byPath, err := strconv.ParseBool(s.s3Setting("AWS_S3_FORCE_PATH_STYLE")); err == nil && byPath {
		c.URIStyle = blob.PathStyle
	} else if err == nil || s.file["AWS_ENDPOINT"] != "" {
		c.URIStyle = blob.HostStyle
	}
	return c, nil
}

// restoreCommand passes on those of the variables that are no secret, since the server has other ones.
func (s settings) restoreCommand(place string) string {
	variables := map[string]string{}
	names := []string{"WALG_PGP_KEY_PATH", "WALG_LIBSODIUM_KEY_PATH", "WALG_LIBSODIUM_KEY_TRANSFORM", "WALG_PG_WAL_SIZE"}
	if !s.moved {
		names = append(names, "WALG_S3_PREFIX", "WALE_S3_PREFIX", "WALG_FILE_PREFIX", "WALE_FILE_PREFIX", "WALG_STORAGE_PREFIX")
	}
	if blob.IsRemote(place) {
		names = append(names, "AWS_REGION", "AWS_S3_FORCE_PATH_STYLE", "AWS_PROFILE", "WALG_S3_CA_CERT_FILE")
	}
	for _, name := range names {
		value := strings.TrimPrefix(os.Getenv(name), "file://localhost")
		if value != "" && (strings.HasSuffix(name, "_PATH") || strings.Contains(name, "_FILE")) {
			value, _ = filepath.Abs(value) // the server has another working directory
		}
		variables[name] = value
	}
	// An endpoint with a password in it has been refused by now.
	if endpoint := blob.S3ConfigFromEnv().Endpoint; blob.IsRemote(place) && endpoint != "" && s.file["AWS_ENDPOINT"] == "" {
		variables["AWS_ENDPOINT"] = endpointURL(cmp.Or(os.Getenv("AWS_ENDPOINT"), endpoint))
		variables["AWS_S3_FORCE_PATH_STYLE"] = cmp.Or(s.get("AWS_S3_FORCE_PATH_STYLE"), "true")
	} else if blob.IsRemote(place) {
		variables["AWS_ENDPOINT"] = os.Getenv("AWS_ENDPOINT")
	}
	config := s.path
	if s.moved {
		if blob.IsRemote(place) {
			variables["WALG_S3_PREFIX"] = place
		} else {
			variables["WALG_FILE_PREFIX"] = place
		}
		if config != "" {
			config = os.DevNull // or WAL-G would go by the file
		}
	}
	var words []string
	for name, value := range variables {
		if value != "" {
			words = append(words, name+"="+quote.CommandWord(value))
		}
	}
	slices.Sort(words)
	if words = append(words, "wal-g"); config != "" {
		words = append(words, "--config", quote.CommandWord(config))
	}
	return strings.Join(append(words, "wal-fetch %f %p"), " ")
}
