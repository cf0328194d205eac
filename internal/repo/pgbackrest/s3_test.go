package pgbackrest

import (
	"slices"
	"testing"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// pgBackRest writes to a real S3 server over TLS.
func TestS3(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs an S3 server")
	}
	server, err := pgserver.StartS3(t.Context(), pgtest.Tool(t, "minio"), pgtest.Dir(t))
	must(t, err)
	t.Cleanup(server.Close)
	s := newSite(t, pgtest.Major(t, 16), pgtest.Tool(t, "pgbackrest"), slices.Concat(server.PgBackRestSettings("a b/pg"), inBlocks, encrypted, []string{"compress-type=lz4"})...)
	s.begin(t)
	var label string
	for round, kind := range []string{"full", "incr"} {
		s.scribble(t, 100+round)
		label = s.backup(t, kind)
	}
	s.Stop()
	named := func(t *testing.T) repo.Repository {
		config, err := S3Config(server.URL("a b/pg"), repo.Options{})
		must(t, err)
		store, err := blob.OpenS3(server.URL("a b/pg"), config)
		must(t, err)
		r, err := Recognise(t.Context(), store, repo.Options{})
		must(t, err)
		return r
	}

	t.Run("by configuration", func(t *testing.T) {
		t.Setenv("PGBACKREST_CONFIG", s.stanza.Config)
		r, _, err := Configured(t.Context(), engine(t), repo.Options{})
		must(t, err)
		s.compare(t, r, label)
		s.fetchWith(t, r)
		s.fetchWith(t, named(t))
	})
	t.Run("by the AWS variables", func(t *testing.T) {
		secrets := []string{"PGBACKREST_REPO1_CIPHER_PASS=" + passphrase, "PGBACKREST_REPO1_S3_KEY=" + server.AccessKey, "PGBACKREST_REPO1_S3_KEY_SECRET=" + server.SecretKey}
		setenv(t, append(server.Env(), secrets[0])...)
		s.fetchWith(t, named(t), secrets...)
	})
}
