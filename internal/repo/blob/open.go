package blob

import (
	"os"
	"strings"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// Open returns the store at a path or an s3:// URL, and refuses any other kind of
// place. config counts only for S3. The engine's caps count for both.
func Open(e *aio.Engine, location string, config S3Config) (Store, error) {
	if IsRemote(location) {
		config.engine = e
		return OpenS3(location, config)
	}
	if _, err := os.Stat(location); err != nil {
		if err := refuseElsewhere(location); err != nil {
			return nil, err
		}
	}
	return OpenFolder(e, location)
}

var schemeOrHost = lazyre.New(`^([^/:]+):(//)?`)

// refuseElsewhere does not repeat the location, which may have a password or a token in it.
func refuseElsewhere(location string) error {
	match := schemeOrHost.FindStringSubmatch(strings.ToLower(location))
	if match == nil {
		return nil
	}
	const orCopy = "or copy the repository to a folder, and name that folder"
	refuse := failure.Unsupported.Errorf
	switch scheme := match[1]; {
	case scheme == "gs" || scheme == "gcs":
		return refuse("pgahead does not read Google Cloud Storage by gs://. Name it as s3://BUCKET/PREFIX, with AWS_ENDPOINT_URL=https://storage.googleapis.com and an HMAC key as the AWS keys")
	case scheme == "azure" || scheme == "az" || scheme == "abfs" || scheme == "abfss" || scheme == "wasbs" || strings.Contains(location, ".blob.core.windows.net"):
		return refuse("pgahead does not read Azure Blob Storage. Mount the container with blobfuse2 %s", orCopy)
	case scheme == "http" || scheme == "https" || scheme == "s3":
		return failure.Usage.Errorf("name a repository in S3 as s3://BUCKET/PREFIX, and put its server's address in AWS_ENDPOINT_URL")
	case scheme == "file":
		return failure.Usage.Errorf("name a repository's folder by its plain path, without file:")
	case scheme == "sftp" || scheme == "ssh" || match[2] == "":
		return refuse("pgahead does not read another machine over SFTP or SSH. Mount it with sshfs or NFS %s", orCopy)
	default:
		return refuse("pgahead reads folders and s3://, and not %.20s://. Mount the storage %s", scheme, orCopy)
	}
}
