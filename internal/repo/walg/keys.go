package walg

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/ProtonMail/go-crypto/openpgp"

	"github.com/pgahead/pgahead/internal/repo/codec"
	"github.com/pgahead/pgahead/internal/sys/failure"
)

// A cipher returns the plain bytes of an object, and io.EOF only once it has checked them.
type cipher func(io.Reader) (io.Reader, error)

// keys is how the settings say to decrypt. They are loaded when first needed, so that
// backups can be listed without them.
type keys struct {
	setting string // that gives the key, or "" if there is none
	load    func() (cipher, error)
}

// keySettings are in the order in which WAL-G prefers them. One with no function is refused.
var keySettings = []struct {
	name string
	load func(s settings, key string) (cipher, error)
}{
	{"WALG_PGP_KEY", loadPGP},
	{"WALG_PGP_KEY_PATH", loadPGP},
	{"WALG_GPG_KEY_ID", nil},
	{"WALE_GPG_KEY_ID", nil},
	{"WALG_ENVELOPE_PGP_KEY", nil},
	{"WALG_ENVELOPE_PGP_KEY_PATH", nil},
	{"WALG_CSE_KMS_ID", nil},
	{"YC_CSE_KMS_KEY_ID", nil},
	{"WALG_LIBSODIUM_KEY", loadSodium},
	{"WALG_LIBSODIUM_KEY_PATH", loadSodium},
}

func newKeys(s settings) *keys {
	for _, setting := range keySettings {
		value := s.get(setting.name)
		if value == "" {
			continue
		}
		return &keys{setting.name, sync.OnceValues(func() (c cipher, err error) {
			switch {
			case strings.HasSuffix(setting.name, "GPG_KEY_ID"):
				return nil, failure.Unsupported.Errorf("pgahead does not run gpg for %s: export the key with gpg --export-secret-keys --armor, and set WALG_PGP_KEY_PATH", setting.name)
			case setting.load == nil:
				return nil, failure.Unsupported.Errorf("pgahead does not ask a key service, as %s needs: %s with --restore-command", setting.name, useTheTool)
			case strings.HasSuffix(setting.name, "_PATH"):
				var text []byte
				text, err = readSmallFile(value)
				value = strings.TrimSpace(string(text))
			}
			if err == nil {
				c, err = setting.load(s, value)
			}
			if err != nil {
				return nil, failure.Configuration.Errorf("cannot use the key in %s: %v", setting.name, err)
			}
			return c, nil
		})}
	}
	return &keys{load: func() (cipher, error) { return nil, nil }}
}

func (k *keys) inUse() bool { return k.setting != "" }

func (k *keys) decrypt(r io.Reader) (io.Reader, error) {
	c, err := k.load()
	if err != nil {
		return nil, err
	}
	return codec.Whole(r, func(r io.Reader) (io.ReadCloser, error) {
		plain, err := c(r)
		return io.NopCloser(plain), err
	})
}

// maxSamples is how many objects have to fail before the key is blamed.
const maxSamples = 3

// try tells a wrong or missing key from damage, which would spare some of the objects.
func (k *keys) try(ctx context.Context, samples []object) error {
	if _, err := k.load(); err != nil {
		return err
	}
	samples = samples[:min(len(samples), maxSamples)]
	for _, o := range samples {
		if legible, err := o.isLegible(ctx, k); legible || err != nil {
			return err
		}
	}
	if k.inUse() {
		return failure.Configuration.Errorf("the key in %s does not open %s or its neighbours: set the key that WAL-G had, or none if it had none. If that is so, they are damaged", k.setting, samples[0].place())
	}
	return failure.Configuration.Errorf("%s and its neighbours are encrypted, or else damaged: set WALG_PGP_KEY_PATH or WALG_LIBSODIUM_KEY_PATH as for WAL-G", samples[0].place())
}

func loadPGP(s settings, armored string) (cipher, error) {
	// A variable may spell its line ends.
	ring, err := openpgp.ReadArmoredKeyRing(strings.NewReader(strings.ReplaceAll(armored, `\n`, "\n")))
	if err != nil {
		return nil, errors.New("it is not an OpenPGP key in ASCII armor")
	}
	passphrase, private := []byte(s.get("WALG_PGP_KEY_PASSPHRASE")), false
	for _, entity := range ring {
		if entity.DecryptPrivateKeys(passphrase) != nil {
			return nil, errors.New("it is locked, and WALG_PGP_KEY_PASSPHRASE does not open it")
		}
		private = private || entity.PrivateKey != nil
	}
	if !private {
		return nil, errors.New("it is a public key, and a restore needs the private one")
	}
	return func(r io.Reader) (io.Reader, error) {
		message, err := openpgp.ReadMessage(r, ring, nil, nil)
		if err != nil {
			return nil, err
		} else if !message.IsEncrypted {
			return nil, errors.New("it is not encrypted")
		}
		return message.UnverifiedBody, nil // only a signature would be unverified
	}, nil
}

// maxSmallFile bounds a key and a configuration.
const maxSmallFile = 1 << 20

func readSmallFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSmallFile+1))
	if err == nil && len(data) > maxSmallFile {
		return nil, errors.New("it is larger than the limit of 1 MB")
	}
	return data, err
}
