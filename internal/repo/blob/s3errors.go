package blob

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/pgahead/pgahead/internal/sys/failure"
)

// lasting is a failure that another try would not cure.
type lasting struct{ error }

// fromS3 tells S3's own answer from one that the library has made up from a bare
// status, such as the 404 of a proxy.
func fromS3(answer minio.ErrorResponse) bool { return answer.XMLName.Local != "" }

func mayPass(err error) bool {
	if answer, ok := errors.AsType[minio.ErrorResponse](err); ok {
		status := answer.StatusCode
		return status >= 500 && status != http.StatusNotImplemented || status == http.StatusTooManyRequests ||
			status == http.StatusRequestTimeout || answer.Code == "RequestTimeout"
	}
	_, lasts := errors.AsType[lasting](err)
	return !lasts && !untrusted(err)
}

func untrusted(err error) bool {
	_, is := errors.AsType[*tls.CertificateVerificationError](err)
	return is
}

// retry calls try until it succeeds, with ever longer pauses. A server that has
// never answered is not waited for: its address is probably wrong.
func (b *bucket) retry(ctx context.Context, try func() error) error {
	began := time.Now()
	for tries, pause := 1, 50*time.Millisecond; ; tries, pause = tries+1, min(2*pause, 5*time.Second) {
		err := try()
		if _, spoke := errors.AsType[minio.ErrorResponse](err); spoke || err == nil {
			b.answered.Store(true)
		}
		if err == nil || !mayPass(err) || tries > 1 && (!b.answered.Load() || time.Since(began) > b.patience) {
			return err
		}
		if time.Since(began) > quietWait {
			b.warnOfWait(err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}

// quietWait is how long a request may fail before the user is told.
const quietWait = 2 * time.Second

// warnOfWait says why nothing moves, once a minute at most however many requests wait.
func (b *bucket) warnOfWait(err error) {
	now, last := time.Now().Unix(), b.warnedAt.Load()
	if b.warn != nil && now-last >= 60 && b.warnedAt.CompareAndSwap(last, now) {
		trouble := "does not answer"
		if answer, spoke := errors.AsType[minio.ErrorResponse](err); spoke {
			trouble = fmt.Sprint("answers with status ", answer.StatusCode)
		}
		b.warn(fmt.Sprintf("%s %s: trying again for up to %v", b.client.EndpointURL(), trouble, b.patience))
	}
}

// accessError does not wrap err, whose cause may be a connection's io.EOF.
func (b *bucket) accessError(ctx context.Context, key string, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return &AccessError{b.locate(key), failure.Unreachable.Errorf("%s", b.explain(err))}
}

// explain gives a failure's cause and the next step.
func (b *bucket) explain(err error) string {
	server := b.client.EndpointURL()
	if _, lasts := errors.AsType[lasting](err); lasts {
		return err.Error()
	} else if answer, ok := errors.AsType[minio.ErrorResponse](err); ok {
		return b.explainAnswer(server, answer)
	} else if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	if untrusted(err) {
		return fmt.Sprintf("the certificate of %s is not trusted (%v): name its authority's file in AWS_CA_BUNDLE", server, err)
	}
	return fmt.Sprintf("the connection to %s failed (%v): check the network and AWS_ENDPOINT_URL, and run again", server, err)
}

// explainAnswer leaves out the server's own text, which may repeat the request's headers.
func (b *bucket) explainAnswer(server *url.URL, answer minio.ErrorResponse) string {
	if !fromS3(answer) {
		return fmt.Sprintf("%s answers with status %d, and not as S3 does: check AWS_ENDPOINT_URL and any proxy, and run again", server, answer.StatusCode)
	}
	step := "run again when the server is well"
	switch answer.Code {
	case minio.NoSuchBucket:
		step = fmt.Sprintf("it has no bucket %q. Check the name, and AWS_ENDPOINT_URL", b.name)
	case minio.NoSuchKey:
		step = "the object was removed while it was being read. Run again"
	case "InvalidAccessKeyId":
		step = "it does not know the access key. Check AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL"
	case "SignatureDoesNotMatch":
		step = "the secret key is wrong. Check AWS_SECRET_ACCESS_KEY"
	case "ExpiredToken", "InvalidToken", "InvalidTokenId":
		step = "the session token is not valid. Renew AWS_SESSION_TOKEN"
	case "RequestTimeTooSkewed":
		step = "set this machine's clock"
	case "InvalidObjectState":
		step = "the object is in cold storage. Have S3 restore it, and run again"
	case minio.AuthorizationHeaderMalformed, minio.InvalidRegion, "PermanentRedirect", "IllegalLocationConstraintException":
		step = "set AWS_REGION to the bucket's region " + answer.Region
	default:
		if answer.StatusCode == http.StatusForbidden {
			step = "allow these keys s3:ListBucket and s3:GetObject on the bucket"
		} else if !mayPass(answer) {
			step = "check the bucket's settings: objects under a customer's own encryption key cannot be read"
		}
	}
	return fmt.Sprintf("%s answers %.60s (status %d): %s", server, answer.Code, answer.StatusCode, step)
}
