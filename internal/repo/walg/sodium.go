package walg

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"golang.org/x/crypto/chacha20"
	//lint:ignore SA1019 libsodium's secretstream is not the AEAD of package chacha20poly1305.
	"golang.org/x/crypto/poly1305"
)

// libsodium's crypto_secretstream_xchacha20poly1305, as WAL-G cuts it up:
//
//	header (24) | chunk | ... | last chunk, which is shorter and has the final tag
//	chunk: tag (1) | data (8192) | MAC (16)
const (
	sodiumHeader   = 24
	sodiumData     = 8192
	sodiumOverhead = 1 + poly1305.TagSize
	finalTag       = 3
	// shortestSodiumKey is the least that WAL-G takes as text.
	shortestSodiumKey = 25
)

func loadSodium(s settings, text string) (cipher, error) {
	var key []byte
	var err error
	switch transform := cmp.Or(s.get("WALG_LIBSODIUM_KEY_TRANSFORM"), "none"); transform {
	case "hex":
		key, err = hex.DecodeString(text)
	case "base64":
		key, err = base64.StdEncoding.DecodeString(text)
	case "none":
		if len(text) < shortestSodiumKey {
			return nil, fmt.Errorf("it is shorter than %d characters", shortestSodiumKey)
		}
		key = make([]byte, chacha20.KeySize)
		copy(key, text)
	default:
		return nil, fmt.Errorf("WALG_LIBSODIUM_KEY_TRANSFORM is %q, and must be none, hex or base64", transform)
	}
	if err != nil || len(key) != chacha20.KeySize { // the error would quote some of the key
		return nil, fmt.Errorf("it is not %d bytes in the form that WALG_LIBSODIUM_KEY_TRANSFORM names", chacha20.KeySize)
	}
	return func(r io.Reader) (io.Reader, error) { return openSecretStream(r, key) }, nil
}

type secretStream struct {
	in    io.Reader
	key   []byte
	nonce [chacha20.NonceSize]byte // a counter, and 8 bytes that each MAC changes
	chunk [sodiumData + sodiumOverhead]byte
	rest  []byte // of the chunk, decrypted
	err   error
}

func openSecretStream(r io.Reader, key []byte) (_ io.Reader, err error) {
	var header [sodiumHeader]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, err
	}
	s := &secretStream{in: r, nonce: [chacha20.NonceSize]byte{1}}
	copy(s.nonce[4:], header[16:])
	s.key, err = chacha20.HChaCha20(key, header[:16])
	return s, err
}

func (s *secretStream) Read(p []byte) (int, error) {
	for len(s.rest) == 0 {
		if s.err != nil {
			return 0, s.err
		}
		s.err = s.next()
	}
	n := copy(p, s.rest)
	s.rest = s.rest[n:]
	return n, nil
}

// next decrypts a chunk, and returns io.EOF with the last.
func (s *secretStream) next() error {
	n, err := io.ReadFull(s.in, s.chunk[:])
	if err != nil && err != io.EOF && err != io.ErrUnexpectedEOF {
		return err
	} else if n < sodiumOverhead {
		return io.ErrUnexpectedEOF
	}
	data, sum := s.chunk[1:n-poly1305.TagSize], s.chunk[n-poly1305.TagSize:n]
	stream, err := chacha20.NewUnauthenticatedCipher(s.key, s.nonce[:])
	if err != nil {
		return err
	}
	// The first block of the key stream keys the MAC, and the second hides the tag.
	var blocks [2 * 64]byte
	stream.XORKeyStream(blocks[:], blocks[:])
	tagBlock := blocks[64:]
	tag := tagBlock[0] ^ s.chunk[0]
	tagBlock[0] = s.chunk[0]

	// libsodium pads by the remainder, and not up to a multiple. Two lengths follow, the first 0.
	var trailer [16 + 16]byte
	binary.LittleEndian.PutUint64(trailer[24:], uint64(len(tagBlock)+len(data)))
	mac := poly1305.New((*[32]byte)(blocks[:]))
	mac.Write(tagBlock)
	mac.Write(data)
	mac.Write(trailer[16-len(data)%16:])
	if !mac.Verify(sum) {
		return errors.New("it has been altered, or was not encrypted with this key")
	}
	stream.XORKeyStream(data, data)
	s.rest = data

	counter := binary.LittleEndian.Uint32(s.nonce[:]) + 1
	binary.LittleEndian.PutUint32(s.nonce[:], counter)
	for i := range s.nonce[4:] {
		s.nonce[4+i] ^= sum[i]
	}
	switch {
	case tag == finalTag:
		return io.EOF
	case tag != 0 || counter == 0:
		return errors.New("it changes its key on the way, which WAL-G's objects do not")
	}
	return nil
}
