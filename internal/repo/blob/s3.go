package blob

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/pgahead/pgahead/internal/sys/failure"
)

const (
	s3Scheme = "s3://"
	// maxListed bounds the entries of one directory.
	maxListed = 20_000_000
)

// bucket is what the stores with one origin share. It makes no request but GET.
type bucket struct {
	client   *minio.Core
	name     string
	patience time.Duration
	pageSize int // of a listing; 0 is the server's
	// buffers has a place for each part that may be read ahead; nil until first used.
	buffers  chan []byte
	answered atomic.Bool
	read     atomic.Int64

	warn     func(message string) // may be nil
	warnedAt atomic.Int64         // in Unix seconds
}

type s3Store struct {
	*bucket
	root string // with no slash at either end
}

// OpenS3 returns the store at s3://BUCKET/PREFIX. It does not contact the server.
func OpenS3(url string, config S3Config) (Store, error) {
	rest, ok := strings.CutPrefix(url, s3Scheme)
	name, prefix, _ := strings.Cut(rest, "/")
	if !ok || strings.ContainsAny(name, ":@") || s3utils.CheckValidBucketName(name) != nil {
		// The text is not repeated: it may have keys in it.
		return nil, failure.Usage.Errorf("a repository in S3 is named s3://BUCKET/PREFIX, with a valid bucket's name. The server goes in AWS_ENDPOINT_URL, and the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	client, err := config.client()
	if err != nil {
		return nil, failure.Configuration.Mark(err)
	}
	b := &bucket{client: client, name: name, warn: config.Warn, patience: cmp.Or(config.Patience, 2*time.Minute)}
	b.buffers = make(chan []byte, max(0, cmp.Or(config.Memory, 64<<20)/partSize))
	for range cap(b.buffers) {
		b.buffers <- nil
	}
	return s3Store{bucket: b}.Sub(prefix), nil
}

func (s s3Store) key(name string) string    { return path.Join("/", s.root, name)[1:] }
func (s s3Store) Locate(name string) string { return s.locate(s.key(name)) }
func (s s3Store) Sub(dir string) Store      { return s3Store{s.bucket, s.key(dir)} }
func (s s3Store) Remote() bool              { return true }
func (s s3Store) BytesRead() int64          { return s.read.Load() }

func (b *bucket) locate(key string) string { return s3Scheme + path.Join(b.name, key) }

func (s s3Store) List(ctx context.Context, dir string) (objects []Object, err error) {
	prefix := strings.TrimPrefix(s.key(dir)+"/", "/")
	err = s.retry(ctx, func() error {
		objects, err = s.list(ctx, prefix)
		return err
	})
	if err != nil {
		return nil, s.accessError(ctx, s.key(dir), err)
	}
	slices.SortStableFunc(objects, func(a, b Object) int { return strings.Compare(a.Name, b.Name) })
	return objects, nil
}

func (b *bucket) list(ctx context.Context, prefix string) (objects []Object, _ error) {
	for o := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: prefix, MaxKeys: b.pageSize, FetchOwner: new(false)}) {
		name, isDir := strings.CutSuffix(strings.TrimPrefix(o.Key, prefix), "/")
		switch {
		case o.Err != nil:
			return nil, o.Err
		case len(objects) == maxListed:
			return nil, lasting{fmt.Errorf("it has more than the limit of %d entries", maxListed)}
		case name == "": // some tools store an empty object for the directory itself
		case isDir:
			objects = append(objects, Object{Name: name, Mode: fs.ModeDir})
		default:
			objects = append(objects, Object{Name: name, Size: o.Size, Modified: o.LastModified})
		}
	}
	return objects, ctx.Err() // the iterator just ends when the context does
}

func (s s3Store) Open(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if !filepath.IsLocal(name) {
		return nil, fmt.Errorf("the name %q leads outside the repository %s", name, s.Locate(""))
	}
	r, err := s.openRange(ctx, s.key(name), offset, length)
	if answer, ok := errors.AsType[minio.ErrorResponse](err); ok && answer.Code == minio.NoSuchKey && fromS3(answer) {
		return nil, &fs.PathError{Op: "open", Path: s.Locate(name), Err: fs.ErrNotExist}
	} else if err != nil {
		return nil, s.accessError(ctx, s.key(name), err)
	}
	return r, nil
}
