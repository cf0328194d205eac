package walstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// conninfo is a libpq connection string, as keywords or as a URI.
type conninfo string

var (
	keywordPattern = lazyre.New(`(?s)([^\s=]+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\\]|\\.)*))`)
	escapePattern  = lazyre.New(`(?s)\\(.)`)
	valueQuoter    = strings.NewReplacer(`\`, `\\`, `'`, `\'`)
)

func (c conninfo) isURI() bool {
	return strings.HasPrefix(string(c), "postgresql://") || strings.HasPrefix(string(c), "postgres://")
}

// get returns the last value of a keyword. In a URI it sees only the query.
func (c conninfo) get(key string) (value string) {
	if c.isURI() {
		_, query, _ := strings.Cut(string(c), "?")
		for pair := range strings.SplitSeq(query, "&") {
			if v, ok := strings.CutPrefix(pair, key+"="); ok {
				value, _ = url.PathUnescape(v) // pgconn reports a bad escape
			}
		}
		return value
	}
	for _, m := range keywordPattern.FindAllStringSubmatch(string(c), -1) {
		if m[1] == key {
			value = escapePattern.ReplaceAllString(m[2]+m[3], "$1")
		}
	}
	return value
}

// with overrides a keyword.
func (c conninfo) with(key, value string) conninfo {
	text := string(c)
	if !c.isURI() {
		if strings.HasSuffix(strings.TrimSpace(text), "=") {
			all := keywordPattern.FindAllStringSubmatch(text, -1)
			if len(all) > 0 && all[len(all)-1][2]+all[len(all)-1][3] == "" {
				text += "''" // or the next keyword would be its value
			}
		}
		return conninfo(text + " " + key + "='" + valueQuoter.Replace(value) + "'")
	}
	separator := "?"
	if strings.Contains(text, "?") {
		separator = "&"
	}
	return conninfo(strings.TrimRight(text, "?&") + separator + key + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20"))
}

// ignoredKeywords tune libpq, and do not decide who is trusted.
var ignoredKeywords = []string{
	"sslcompression", "gssdelegation", "gsslib", "load_balance_hosts", "fallback_application_name", "replication", "sslkeylogfile",
	"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout", "client_encoding",
}

var tlsVersions = map[string]uint16{"tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13}

// connect tries the hosts in turn. pgconn would do so with the password that the
// password file has for the first, and show it to the others.
func (c conninfo) connect(ctx context.Context, dataDir, database string, replication bool) (*pgconn.PgConn, error) {
	c = c.in(dataDir).with("dbname", database)
	cfg, err := c.config()
	if err != nil {
		return nil, failure.Configuration.Mark(err)
	}
	if replication {
		cfg.RuntimeParams["replication"] = "true"
	}
	var errs []error
	for ways := waysOf(cfg); len(ways) > 0; {
		first, n := ways[0], 1
		for n < len(ways) && ways[n].Host == first.Host && ways[n].Port == first.Port {
			n++
		}
		own, err := c.with("host", first.Host).with("port", fmt.Sprint(first.Port)).parse()
		if err != nil {
			return nil, failure.Configuration.Mark(err)
		}
		one := cfg.Copy()
		one.Host, one.Port, one.TLSConfig, one.Fallbacks, one.Password = first.Host, first.Port, first.TLSConfig, ways[1:n], own.Password
		conn, err := pgconn.ConnectConfig(ctx, one)
		if err == nil {
			return conn, nil
		}
		errs, ways = append(errs, err), ways[n:]
	}
	return nil, errors.Join(errs...)
}

// waysOf lists the hosts, each once for each kind of encryption that it may be tried with.
func waysOf(cfg *pgconn.Config) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: cfg.Host, Port: cfg.Port, TLSConfig: cfg.TLSConfig}}, cfg.Fallbacks...)
}

// in returns what the string means to a server in dataDir.
func (c conninfo) in(dataDir string) conninfo {
	for _, key := range []string{"passfile", "servicefile", "sslcert", "sslkey", "sslrootcert"} {
		if path := c.get(key); path != "" && !filepath.IsAbs(path) && !(key == "sslrootcert" && path == "system") {
			c = c.with(key, filepath.Join(dataDir, path))
		}
	}
	if address := c.get("hostaddr"); address != "" && c.get("host") == "" && !c.isURI() {
		c = c.with("host", address)
	}
	return c
}

// parse quotes nothing in its errors that may be a part of a password.
func (c conninfo) parse() (*pgconn.Config, error) {
	cfg, err := pgconn.ParseConfig(string(c))
	if bad, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		if bad.ConnString = "primary_conninfo"; strings.Contains(bad.Error(), "failed to parse as") {
			return nil, errors.New("primary_conninfo is not a connection string: check its quotes and escapes")
		}
	}
	return cfg, err
}

// config returns what a server would connect with.
func (c conninfo) config() (*pgconn.Config, error) {
	cfg, err := c.parse()
	if err != nil {
		return nil, err
	}
	given := cfg.RuntimeParams
	cfg.RuntimeParams = map[string]string{"application_name": "pgahead"}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if err := applyKeyword(cfg, key, given[key]); err != nil {
			return nil, err
		}
	}
	cfg.ConnectTimeout = cmp.Or(cfg.ConnectTimeout, 10*time.Second)
	// pgconn would ask with SQL, which a replication connection does not take.
	switch wanted := c.get("target_session_attrs"); wanted {
	case "prefer-standby":
		cfg.ValidateConnect = nil
	case "primary", "read-write", "standby", "read-only":
		cfg.ValidateConnect = func(_ context.Context, conn *pgconn.PgConn) error {
			standby := conn.ParameterStatus("in_hot_standby") == "on"
			readOnly := standby || conn.ParameterStatus("default_transaction_read_only") == "on"
			if fits := map[string]bool{"primary": !standby, "standby": standby, "read-write": !readOnly, "read-only": readOnly}; !fits[wanted] {
				return fmt.Errorf("the server does not meet target_session_attrs=%s", wanted)
			}
			return nil
		}
	}
	return cfg, nil
}

// applyKeyword deals with a keyword that pgconn does not know. One that may guard
// the connection is never passed over.
func applyKeyword(cfg *pgconn.Config, key, value string) error {
	hosts := waysOf(cfg)
	switch version := tlsVersions[strings.ToLower(value)]; {
	case value == "", slices.Contains(ignoredKeywords, key), key == "gssencmode" && value != "require":
	case key == "application_name", key == "options":
		cfg.RuntimeParams[key] = value
	case key == "timezone": // from PGTZ
	case key == "hostaddr":
		return resolveAs(cfg, hosts, strings.Split(value, ","))
	case version != 0 && (key == "ssl_min_protocol_version" || key == "ssl_max_protocol_version"):
		for _, host := range hosts {
			if host.TLSConfig != nil && key == "ssl_min_protocol_version" {
				host.TLSConfig.MinVersion = version
			} else if host.TLSConfig != nil {
				host.TLSConfig.MaxVersion = version
			}
		}
	default:
		return fmt.Errorf("pgahead cannot honour %s in primary_conninfo: let the server stream, or use an archive", key)
	}
	return nil
}

// resolveAs gives each host name its address.
func resolveAs(cfg *pgconn.Config, hosts []*pgconn.FallbackConfig, addresses []string) error {
	var names []string
	for _, host := range hosts {
		if !slices.Contains(names, host.Host) {
			names = append(names, host.Host)
		}
	}
	if len(names) != len(addresses) || slices.Contains(addresses, "") || slices.ContainsFunc(names, filepath.IsAbs) {
		return errors.New("pgahead needs one host name for each hostaddr in primary_conninfo")
	}
	cfg.LookupFunc = func(_ context.Context, name string) ([]string, error) {
		return []string{addresses[slices.Index(names, name)]}, nil
	}
	return nil
}

// database is the one in which the slot is advanced.
func (c conninfo) database() string {
	name := c.get("dbname")
	if u, err := url.Parse(string(c)); name == "" && c.isURI() && err == nil {
		name = strings.TrimPrefix(u.Path, "/")
	}
	if name == "" || name == "replication" {
		return "postgres"
	}
	return name
}
