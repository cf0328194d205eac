package pgbackrest

import (
	"cmp"
	"net"
	"net/url"
	"strings"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/sys/failure"
)

// S3Config returns how to reach a location that the user has named: as the AWS variables
// say, and as pgBackRest's variables do, or its files if they name that same place.
func S3Config(location string, opt repo.Options) (blob.S3Config, error) {
	if !strings.HasPrefix(location, s3Scheme) {
		return blob.S3Config{}, nil
	}
	s := settingsFor(location, cmp.Or(opt.Stanza, variable("stanza")))
	if err := s.check(); err != nil {
		return blob.S3Config{}, err
	}
	c, err := s.s3Config(opt)
	if s.unread != nil && c.AccessKey == "" && c.Endpoint == "" {
		// It may name another server than AWS, with a bucket of the same name.
		warner(opt)("cannot tell whether pgBackRest's configuration says how to reach this repository: " + s.unread.Error())
	}
	return c, err
}

const s3Scheme = "s3://"

func (s settings) s3Config(opt repo.Options) (blob.S3Config, error) {
	for name, refused := range map[string]bool{
		"s3-sse-customer-key": s.get("s3-sse-customer-key").text != "",
		"s3-requester-pays":   s.get("s3-requester-pays").text == "y",
		"s3-key-type":         s.get("s3-key-type").text == "process",
	} {
		if refused {
			return blob.S3Config{}, failure.Unsupported.Errorf("pgahead cannot do as %s in %s asks: %s", s.option(name), s.get(name).origin, wayRound)
		}
	}
	c := blob.S3ConfigFromEnv()
	if endpoint := s.endpoint(); endpoint != "" {
		c.Endpoint, c.URIStyle = endpoint, blob.HostStyle
		// pgBackRest connects to storage-host, but names the endpoint in its requests.
		if s.get("s3-uri-style").text == "path" || s.get("storage-host").text != "" {
			c.URIStyle = blob.PathStyle
		}
	}
	if key, secret := s.get("s3-key").text, s.get("s3-key-secret").text; key+secret != "" && cmp.Or(s.get("s3-key-type").text, "shared") == "shared" {
		c.AccessKey, c.SecretKey, c.SessionToken = key, secret, s.get("s3-token").text
	}
	c.Region = cmp.Or(s.get("s3-region").text, c.Region)
	c.CAFile = cmp.Or(s.get("storage-ca-file").text, c.CAFile)
	c.Memory, c.Warn = opt.Memory, opt.Warn
	c.NoVerifyTLS = s.get("storage-verify-tls").text == "n"
	return c, nil
}

// endpoint returns the server that pgBackRest would connect to, or "".
func (s settings) endpoint() string {
	return normalEndpoint(cmp.Or(s.get("storage-host").text, s.get("s3-endpoint").text), s.get("storage-port").text)
}

// normalEndpoint spells an endpoint in one way. What is not one is left for package blob to refuse.
func normalEndpoint(text, port string) string {
	if text != "" && !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(strings.TrimRight(text, "/"))
	if err != nil || u.Host == "" {
		return text
	}
	usual := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	u.Host = strings.TrimSuffix(net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(port, u.Port(), usual)), ":"+usual)
	return u.String()
}

// elsewhere reports whether the AWS variables name another server than these settings
// do. A bucket there is another place, and must not be sent these keys.
func (s settings) elsewhere() bool {
	named := normalEndpoint(blob.S3ConfigFromEnv().Endpoint, "")
	return named != "" && s.endpoint() != "" && named != s.endpoint()
}

// s3Defaults returns what pgBackRest must be told of a server that only the AWS variables name.
func (s settings) s3Defaults() map[string]string {
	if s.kind() != "s3" || s.endpoint() != "" {
		return nil
	}
	aws := blob.S3ConfigFromEnv()
	region := cmp.Or(s.get("s3-region").text, aws.Region, "us-east-1")
	endpoint := cmp.Or(normalEndpoint(aws.Endpoint, ""), "s3."+region+".amazonaws.com")
	return map[string]string{"s3-endpoint": endpoint, "s3-region": region, "s3-uri-style": "path", "storage-ca-file": aws.CAFile}
}
