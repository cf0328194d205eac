package pgbackrest

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"strconv"

	"github.com/pgahead/pgahead/internal/repo"
)

// Encrypted bytes are AES-256 in CBC mode with PKCS #7 padding, after one of these:
//
//	salt                               raw: in bundles and block incrementals
//	"Salted__" salt                    as OpenSSL writes it
//	"PGBR006_" salt                    the info files of format 6
//	"PGBR006K" length id salt          its WAL, whose key changes from time to time
const (
	saltedMagic = "Salted__"
	formatMagic = "PGBR"
	magicSize   = 8
	saltSize    = 8
	firstKey    = "0" // opens whatever names no key
)

// A key is a passphrase, with the hash that stretches it. The user's has no hash of
// its own, and takes that of the file's format.
type key struct {
	pass   string
	digest func() hash.Hash
}

// A keyring holds keys by id. It is nil where nothing is encrypted.
type keyring map[string]key

var errUnknownKey = errors.New("it needs a key that the repository does not have")

var digests = map[string]func() hash.Hash{"sha1": sha1.New, "sha256": sha256.New}

// parseKeyring reads a list's cipher-pass. Its errors quote none of it.
func parseKeyring(value []byte) (keyring, error) {
	var only string
	if json.Unmarshal(value, &only) == nil {
		return keyring{firstKey: {only, sha1.New}}, nil
	}
	var stored map[string]struct{ Digest, Key string }
	if json.Unmarshal(value, &stored) != nil {
		return nil, errors.New("its keys are in no known form")
	}
	keys := keyring{}
	for id, k := range stored {
		if digests[k.Digest] == nil {
			return nil, errors.New("a key names an unknown digest")
		}
		keys[id] = key{k.Key, digests[k.Digest]}
	}
	return keys, nil
}

func isEncrypted(start []byte) bool {
	return bytes.HasPrefix(start, []byte(saltedMagic)) || bytes.HasPrefix(start, []byte(formatMagic))
}

func readBytes(r io.Reader, n int) ([]byte, error) {
	b := make([]byte, n)
	_, err := io.ReadFull(r, b)
	return b, cutShort(err)
}

// readHeader reads up to the salt, and returns the key's id and the format's hash.
func readHeader(r io.Reader) (id string, digest func() hash.Hash, err error) {
	magic, err := readBytes(r, magicSize)
	if err != nil || string(magic) == saltedMagic {
		return firstKey, sha1.New, err
	}
	format, err := strconv.ParseUint(string(magic[len(formatMagic):magicSize-1]), 10, 16)
	if err != nil || !isEncrypted(magic) {
		return "", nil, errors.New("it does not begin as encrypted files do")
	} else if err := checkFormat(int(format)); err != nil {
		return "", nil, err
	}
	switch magic[magicSize-1] {
	case '_':
		return firstKey, sha256.New, nil
	case 'K':
		length, err := readBytes(r, 1)
		if err != nil {
			return "", nil, err
		}
		name, err := readBytes(r, int(length[0]))
		return string(name), sha256.New, err
	}
	return "", nil, errors.New("its header is of no known kind")
}

// decrypt returns the plain bytes of r. Closing the result does not close r.
func (keys keyring) decrypt(r io.Reader, raw bool) (_ io.ReadCloser, err error) {
	if keys == nil {
		return io.NopCloser(r), nil
	}
	id, digest := firstKey, sha1.New
	if !raw {
		if id, digest, err = readHeader(r); err != nil {
			return nil, err
		}
	}
	k, ok := keys[id]
	if !ok {
		return nil, fmt.Errorf("%w, %q", errUnknownKey, id)
	} else if k.digest != nil {
		digest = k.digest
	}
	salt, err := readBytes(r, saltSize)
	if err != nil {
		return nil, err
	}
	const keySize = 32
	secret := stretch(digest(), k.pass, salt, keySize+aes.BlockSize)
	block, err := aes.NewCipher(secret[:keySize])
	if err != nil {
		return nil, err
	}
	return &decrypter{in: r, mode: cipher.NewCBCDecrypter(block, secret[keySize:]), buf: newBuffer(64 << 10)}, nil
}

// stretch is OpenSSL's EVP_BytesToKey with one round.
func stretch(h hash.Hash, pass string, salt []byte, n int) []byte {
	var out []byte
	for len(out) < n {
		h.Reset()
		h.Write(out[max(0, len(out)-h.Size()):])
		io.WriteString(h, pass)
		h.Write(salt)
		out = h.Sum(out)
	}
	return out[:n]
}

type decrypter struct {
	in   io.Reader
	mode cipher.BlockMode
	buf  *buffer
	// Both lie in buf. The last block stays sealed until it is known whether it is the padded one.
	plain, sealed []byte
	err           error
}

func (d *decrypter) Read(p []byte) (int, error) {
	for len(d.plain) == 0 {
		if d.err != nil {
			return 0, d.err
		}
		d.err = d.refill()
	}
	n := copy(p, d.plain)
	d.plain = d.plain[n:]
	return n, nil
}

func (d *decrypter) refill() error {
	b := d.buf.bytes
	kept := copy(b, d.sealed)
	n, err := repo.Fill(d.in, b[kept:])
	if b = b[:kept+n]; err != nil && err != io.EOF {
		return err
	}
	// What precedes a bad end is still handed out: it tells a wrong key from a cut file.
	last := max(0, len(b)-1) &^ (aes.BlockSize - 1)
	d.plain, d.sealed = b[:last], b[last:]
	d.mode.CryptBlocks(d.plain, d.plain)
	if err == nil {
		return nil
	} else if len(d.sealed) != aes.BlockSize {
		return io.ErrUnexpectedEOF
	}
	d.mode.CryptBlocks(d.sealed, d.sealed)
	pad := int(b[len(b)-1])
	if pad < 1 || pad > aes.BlockSize || bytes.Count(b[len(b)-pad:], b[len(b)-1:]) != pad {
		return errors.New("it does not decrypt")
	}
	d.plain = b[:len(b)-pad]
	return io.EOF
}

func (d *decrypter) Close() error {
	d.buf.release()
	d.buf, d.plain, d.err = nil, nil, errClosed
	return nil
}
