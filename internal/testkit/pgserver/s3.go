package pgserver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"golang.org/x/sync/errgroup"
)

// What every S3 server here has.
const (
	S3Bucket = "backups"
	S3Region = "us-east-1"
)

// S3 is a real MinIO server on loopback with one bucket, behind a proxy that can
// delay requests and make them fail.
type S3 struct {
	*S3Proxy
	AccessKey, SecretKey string
	// Client goes past the proxy, and may write.
	Client *minio.Client

	stop   context.CancelFunc
	exited chan struct{}
}

// StartS3 runs the program minio with its files in home, a directory of the server's user.
func StartS3(ctx context.Context, program, home string) (s *S3, err error) {
	// Another process may take the port before the server does.
	for range 3 {
		if s, err = startS3(ctx, program, home); err == nil || ctx.Err() != nil {
			break
		}
	}
	return s, err
}

func startS3(ctx context.Context, program, home string) (*S3, error) {
	address, err := freeAddress()
	if err != nil {
		return nil, err
	}
	s := &S3{AccessKey: rand.Text()[:20], SecretKey: rand.Text(), exited: make(chan struct{})}
	s.Client, err = minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(s.AccessKey, s.SecretKey, ""), Region: S3Region, MaxRetries: 1})
	if err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(context.Background())
	s.stop = stop
	cmd := Command(life, program, "server", "--quiet", "--address", address, "--certs-dir", filepath.Join(home, "certs"), filepath.Join(home, "objects"))
	cmd.Env = slices.DeleteFunc(cmd.Env, func(v string) bool { return strings.HasPrefix(v, "MINIO_") })
	cmd.Env = append(cmd.Env, "HOME="+home, "MINIO_UPDATE=off", "MINIO_CALLHOME_ENABLE=off", "MINIO_BROWSER=off", "MINIO_ROOT_USER="+s.AccessKey, "MINIO_ROOT_PASSWORD="+s.SecretKey)
	endWithParent(cmd.SysProcAttr)
	if err = s.run(ctx, cmd); err == nil {
		s.S3Proxy, err = startS3Proxy(address, filepath.Join(home, "ca.pem"))
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// run starts the server, and returns when it has made the bucket.
func (s *S3) run(ctx context.Context, cmd *exec.Cmd) error {
	var ended error
	go func() {
		defer close(s.exited)
		out, err := cmd.CombinedOutput()
		ended = fmt.Errorf("%s has ended (%v): %s", cmd, err, out)
	}()
	limit := time.After(2 * time.Minute)
	for {
		err := s.Client.MakeBucket(ctx, S3Bucket, minio.MakeBucketOptions{})
		if err == nil || minio.ToErrorResponse(err).Code == minio.BucketAlreadyOwnedByYou {
			return nil
		}
		select {
		case <-s.exited:
			return ended
		case <-ctx.Done():
			return ctx.Err()
		case <-limit:
			return fmt.Errorf("%s does not answer: %w", cmd, err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func freeAddress() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}

// Close ends the server and the proxy. The files stay.
func (s *S3) Close() {
	if s.S3Proxy != nil {
		s.S3Proxy.close()
	}
	s.stop()
	<-s.exited
}

// URL returns s3://BUCKET/PREFIX.
func (s *S3) URL(prefix string) string { return "s3://" + path.Join(S3Bucket, prefix) }

// Env returns the variables with which pgahead or an AWS client reaches the proxy,
// and looks for no other keys.
func (s *S3) Env() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + s.Endpoint, "AWS_ENDPOINT_URL_S3=" + s.Endpoint, "AWS_REGION=" + S3Region, "AWS_DEFAULT_REGION=" + S3Region, "AWS_CA_BUNDLE=" + s.CAFile,
		"AWS_ACCESS_KEY_ID=" + s.AccessKey, "AWS_SECRET_ACCESS_KEY=" + s.SecretKey, "AWS_SESSION_TOKEN=", "AWS_EC2_METADATA_DISABLED=true",
	}
}

// PgBackRestSettings returns those of a [Stanza] whose repository is at a prefix.
func (s *S3) PgBackRestSettings(prefix string) []string {
	host, port, _ := net.SplitHostPort(strings.TrimPrefix(s.TLSEndpoint, "https://"))
	return []string{
		"repo1-type=s3", "repo1-path=" + path.Join("/", prefix), "repo1-s3-bucket=" + S3Bucket, "repo1-s3-region=" + S3Region,
		"repo1-s3-endpoint=" + host, "repo1-storage-port=" + port, "repo1-s3-uri-style=path", "repo1-storage-ca-file=" + s.CAFile,
		"repo1-s3-key=" + s.AccessKey, "repo1-s3-key-secret=" + s.SecretKey,
	}
}

// Upload stores the regular files below dir under a prefix. It leaves links out.
func (s *S3) Upload(ctx context.Context, dir, prefix string) error {
	var uploads errgroup.Group
	uploads.SetLimit(4)
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, err error) error {
		if err == nil && e.Type().IsRegular() {
			uploads.Go(func() error {
				_, err := s.Client.FPutObject(ctx, S3Bucket, path.Join(prefix, name), filepath.Join(dir, name), minio.PutObjectOptions{DisableContentSha256: true})
				return err
			})
		}
		return err
	})
	return errors.Join(err, uploads.Wait())
}

// Remove removes an object.
func (s *S3) Remove(ctx context.Context, key string) error {
	return s.Client.RemoveObject(ctx, S3Bucket, key, minio.RemoveObjectOptions{})
}
