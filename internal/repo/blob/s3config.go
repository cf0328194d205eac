package blob

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/pgahead/pgahead/aio"
)

// URIStyle says where a request names the bucket.
type URIStyle uint8

// The styles.
const (
	AutoStyle URIStyle = iota // in the host at AWS, and in the path at any other endpoint
	PathStyle
	HostStyle
)

// S3Config says how to reach S3 or a compatible server. It holds secrets.
type S3Config struct {
	// Endpoint is a URL, or a host and port for HTTPS; "" is AWS.
	Endpoint string
	// Region is asked of the server if it is "".
	Region string
	// Without keys, those of the AWS profile, web identity or role are used.
	AccessKey, SecretKey, SessionToken string
	Profile                            string // in place of AWS_PROFILE
	URIStyle                           URIStyle
	// CAFile has certificates to trust besides the system's.
	CAFile      string
	NoVerifyTLS bool

	// Memory bounds what all readers of the store hold ahead; 0 means 64 MB.
	Memory int64
	// Stall is how long a connection may be silent; 0 means 20 seconds.
	Stall time.Duration
	// Patience is how long a request is tried again at a server that has answered
	// before; 0 means 2 minutes.
	Patience time.Duration
	// Warn, if set, is told when a request keeps failing.
	Warn func(message string)

	engine *aio.Engine // whose caps count, if it is set
}

// S3ConfigFromEnv returns what the AWS variables say.
func S3ConfigFromEnv() S3Config {
	return S3Config{
		Endpoint:  cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), os.Getenv("AWS_ENDPOINT")),
		Region:    cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
		AccessKey: os.Getenv("AWS_ACCESS_KEY_ID"), SecretKey: os.Getenv("AWS_SECRET_ACCESS_KEY"), SessionToken: os.Getenv("AWS_SESSION_TOKEN"),
		CAFile: os.Getenv("AWS_CA_BUNDLE"),
	}
}

// String keeps the keys out of a message that is given the whole configuration.
func (S3Config) String() string { return "(S3 settings)" }

// quickTries is how often the library makes a request before it gives up. It needs
// more than one to follow a bucket to its region.
const quickTries = 3

func (c S3Config) client() (*minio.Core, error) {
	endpoint, err := c.endpoint()
	if err != nil {
		return nil, err
	}
	transport, err := c.transport()
	if err != nil {
		return nil, err
	}
	keys, err := c.credentials()
	if err != nil {
		return nil, err
	}
	lookup := minio.BucketLookupAuto
	if c.URIStyle == HostStyle {
		lookup = minio.BucketLookupDNS
	} else if c.URIStyle == PathStyle || !strings.HasSuffix(endpoint.Hostname(), ".amazonaws.com") {
		lookup = minio.BucketLookupPath
	}
	client, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds: keys, Secure: endpoint.Scheme == "https", Transport: transport, Region: c.Region, BucketLookup: lookup, MaxRetries: quickTries,
	})
	if err != nil {
		return nil, fmt.Errorf("cannot use the S3 endpoint %s: %w", endpoint, err)
	}
	client.SetS3EnableDualstack(false) // a VPC's private endpoint has only the usual names
	return client, nil
}

// endpoint does not repeat a bad value, which may have a password in it.
func (c S3Config) endpoint() (*url.URL, error) {
	text := cmp.Or(strings.TrimSpace(c.Endpoint), "s3.amazonaws.com")
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(strings.TrimRight(text, "/"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.Path+u.RawQuery+u.Fragment != "" {
		return nil, errors.New("the S3 endpoint must have the form https://HOST:PORT, with no user, bucket or path in it: check AWS_ENDPOINT_URL, or the backup tool's setting")
	}
	return u, nil
}

func (c S3Config) transport() (http.RoundTripper, error) {
	secure := &tls.Config{InsecureSkipVerify: c.NoVerifyTLS}
	if c.CAFile != "" {
		pem, err := os.ReadFile(c.CAFile)
		if err != nil {
			return nil, fmt.Errorf("cannot read the certificates for S3: %v", err)
		}
		if secure.RootCAs, err = x509.SystemCertPool(); err != nil {
			secure.RootCAs = x509.NewCertPool()
		}
		if !secure.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no certificate in PEM form: name the file of the S3 server's authority", c.CAFile)
		}
	}
	stall := cmp.Or(c.Stall, 20*time.Second)
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: stall}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return watchedConn{conn, stall}, nil
	}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: dial, TLSClientConfig: secure, MaxIdleConnsPerHost: 128,
		DisableCompression: true, // an object is wanted as it is stored
	}
	if c.engine == nil {
		return transport, nil
	}
	return pacedTransport{transport, c.engine}, nil
}

// pacedTransport keeps to an engine's caps. Each request is one I/O.
type pacedTransport struct {
	http.RoundTripper
	engine *aio.Engine
}

func (t pacedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	t.engine.Pace(request.Context(), 1, 0)
	answer, err := t.RoundTripper.RoundTrip(request)
	if err == nil {
		answer.Body = pacedBody{answer.Body, request.Context(), t.engine}
	}
	return answer, err
}

type pacedBody struct {
	io.ReadCloser
	ctx    context.Context
	engine *aio.Engine
}

func (b pacedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.engine.Pace(b.ctx, 0, n)
	return n, err
}

// watchedConn fails when the other side is silent for too long. The time that its
// reader spends elsewhere does not count.
type watchedConn struct {
	net.Conn
	stall time.Duration
}

func (c watchedConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(c.stall)) // Read reports a closed connection
	return c.Conn.Read(p)
}

// Write also extends the Read that waits on an idle connection.
func (c watchedConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.stall))
	return c.Conn.Write(p)
}

const setKeys = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"

// credentials takes the first source that is configured, and does not pass over one that fails.
func (c S3Config) credentials() (*credentials.Credentials, error) {
	if c.AccessKey != "" && c.SecretKey != "" {
		return credentials.NewStaticV4(c.AccessKey, c.SecretKey, c.SessionToken), nil
	} else if c.AccessKey != "" || c.SecretKey != "" {
		return nil, errors.New("only one of the two keys for S3 is set: " + setKeys)
	}
	profile := cmp.Or(c.Profile, os.Getenv("AWS_PROFILE"))
	role := os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE")+os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")+os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != ""
	if profile != "" || !role {
		// Its error is not shown, since it may quote a line of the file.
		keys := credentials.NewFileAWSCredentials("", profile)
		if value, err := keys.GetWithContext(nil); err == nil && value.AccessKeyID != "" {
			return keys, nil
		} else if profile != "" {
			return nil, fmt.Errorf("the AWS profile %q gives no keys: check it with \"aws configure list\", or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", profile)
		}
	}
	if !role && strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		return nil, errors.New("there are no keys for S3: " + setKeys)
	}
	keys := credentials.New(&credentials.IAM{Client: &http.Client{Timeout: 5 * time.Second}, Region: c.Region})
	if _, err := keys.GetWithContext(nil); err != nil {
		return nil, fmt.Errorf("there are no keys for S3, and no role gives any (%v): %s", err, setKeys)
	}
	return keys, nil
}
