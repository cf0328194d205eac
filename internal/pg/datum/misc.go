package datum

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"strconv"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

func appendUUID(dst, data []byte) []byte {
	for _, n := range [...]int{4, 2, 2, 2} {
		dst, data = append(hex.AppendEncode(dst, data[:n]), '-'), data[n:]
	}
	return hex.AppendEncode(dst, data)
}

func appendMAC(dst, data []byte) []byte {
	for i := range data {
		dst = append(hex.AppendEncode(dst, data[i:i+1]), ':')
	}
	return dst[:len(dst)-1]
}

// appendInet prints a family byte (2 or 3), a prefix length and an address.
func appendInet(dst, data []byte, alwaysPrefix bool) ([]byte, bool) {
	if !(len(data) == 2+4 && data[0] == 2 || len(data) == 2+16 && data[0] == 3) {
		return dst, false
	}
	prefix, raw := int(data[1]), data[2:]
	if len(raw) == 16 && [12]byte(raw) == [12]byte{} && raw[12]|raw[13] != 0 {
		// PostgreSQL keeps the old form for IPv4-compatible addresses.
		dst = netip.AddrFrom4([4]byte(raw[12:])).AppendTo(append(dst, "::"...))
	} else {
		address, _ := netip.AddrFromSlice(raw)
		dst = address.AppendTo(dst)
	}
	if alwaysPrefix || prefix != 8*len(raw) {
		dst = strconv.AppendInt(append(dst, '/'), int64(prefix), 10)
	}
	return dst, prefix <= 8*len(raw)
}

func appendChar(dst []byte, c byte) []byte {
	switch {
	case c == 0:
		return dst
	case c < 0x80:
		return append(dst, c)
	}
	return append(dst, '\\', '0'+c>>6, '0'+c>>3&7, '0'+c&7)
}

// appendBits prints a count of bits and the bits, highest first.
func appendBits(dst, data []byte) ([]byte, bool) {
	if len(data) < 4 {
		return dst, false
	}
	count, bits := int(le.Uint32(data)), data[4:]
	if (count+7)/8 != len(bits) {
		return dst, false
	}
	for i := range count {
		dst = append(dst, '0'+bits[i/8]>>(7-i%8)&1)
	}
	return dst, true
}

var xmlDeclaration = lazyre.New(`^<\?xml\s+version\s*=\s*(?:"([^"]*)"|'([^']*)')` +
	`(?:\s+encoding\s*=\s*(?:"[^"]*"|'[^']*'))?(?:\s+standalone\s*=\s*["'](yes|no)["'])?\s*\?>`)

// appendXML prints a document whose declaration loses its encoding, and goes
// altogether if it then says nothing but the defaults.
func appendXML(dst, data []byte) []byte {
	if m := xmlDeclaration.FindSubmatch(data); m != nil {
		version, standalone := string(m[1])+string(m[2]), m[3]
		if data = data[len(m[0]):]; version != "1.0" || standalone != nil {
			dst = append(append(dst, `<?xml version="`...), version...)
			if standalone != nil {
				dst = append(append(dst, `" standalone="`...), standalone...)
			}
			return append(append(dst, `"?>`...), data...)
		}
	}
	return append(dst, bytes.TrimPrefix(data, []byte("\n"))...)
}

// appendMoney prints a number of cents as the C locale does: -$1,234.56.
func appendMoney(dst []byte, amount int64) []byte {
	cents := uint64(amount)
	if amount < 0 {
		dst, cents = append(dst, '-'), -cents
	}
	var room [20]byte
	dollars := strconv.AppendUint(room[:0], cents/100, 10)
	dst = append(dst, '$')
	for i, digit := range dollars {
		if i > 0 && (len(dollars)-i)%3 == 0 {
			dst = append(dst, ',')
		}
		dst = append(dst, digit)
	}
	return appendTwo(append(dst, '.'), int(cents%100))
}
