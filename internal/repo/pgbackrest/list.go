package pgbackrest

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha1"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"strings"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/sys/failure"
)

// Info files and manifests are lists: INI files whose values are JSON.
//
//	[backrest]
//	backrest-format=5
//	[SECTION]
//	KEY=VALUE
//	[backrest]
//	backrest-checksum="SHA-1"
//
// The checksum is that of all other entries, spelt {"SECTION":{"KEY":VALUE,...},...}.
const (
	listStart  = "[backrest]\n"
	copySuffix = ".copy"

	oldestFormat, newestFormat = 5, 6
)

// errGarbled is what a wrong key makes of a list.
var errGarbled = errors.New("it does not begin as pgBackRest's lists do")

// errPastLimit marks input that may be sound, but is too much for pgahead.
var errPastLimit = errors.New("pgahead's limit")

// formatError is the number of a repository format that is not known here.
type formatError int

func (e formatError) Error() string {
	return fmt.Sprintf("is of pgBackRest's repository format %d, and pgahead reads formats %d and %d: restore with pgBackRest, and then run pgahead recover",
		int(e), oldestFormat, newestFormat)
}

func checkFormat(n int) error {
	if n < oldestFormat || n > newestFormat {
		return formatError(n)
	}
	return nil
}

// An entryFunc is given each entry of a list. Key and value are valid during the call.
type entryFunc func(section string, key, value []byte) error

// scanList reads a list of at most limit bytes, and returns the keys that it holds.
// What visit was given can be trusted only if there is no error.
func scanList(r io.Reader, limit int64, visit entryFunc) (keyring, error) {
	limited := &io.LimitedReader{R: r, N: limit + 1}
	in := bufio.NewReader(limited)
	if start, err := in.Peek(len(listStart)); err != nil {
		return nil, cutShort(err)
	} else if string(start) != listStart {
		return nil, errGarbled
	}
	lines := bufio.NewScanner(in)
	lines.Buffer(make([]byte, 64<<10), repo.MaxMetadataSize)
	lines.Split(splitLines)
	l := list{visit: visit, sum: sha1.New()}
	var bad error
	for n := 1; bad == nil && lines.Scan(); n++ {
		if err := l.line(lines.Bytes()); err != nil {
			bad = fmt.Errorf("line %d: %w", n, err)
		}
	}
	switch err := lines.Err(); {
	case limited.N == 0:
		return nil, fmt.Errorf("is larger than %w of %d bytes", errPastLimit, limit)
	case err != nil:
		return nil, err
	case bad != nil:
		return nil, bad
	}
	return l.keys, l.finish()
}

func cutShort(err error) error {
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}

// splitLines keeps carriage returns, which a file's name may hold.
func splitLines(data []byte, atEOF bool) (int, []byte, error) {
	if i := bytes.IndexByte(data, '\n'); i >= 0 {
		return i + 1, data[:i], nil
	} else if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}

type list struct {
	visit   entryFunc
	section string
	format  int
	keys    keyring

	sum           hash.Hash
	summedSection string
	claimedSum    string
	spelt         bytes.Buffer
}

func (l *list) line(text []byte) (err error) {
	if len(text) == 0 {
		return nil
	} else if len(text) > 2 && text[0] == '[' && text[len(text)-1] == ']' {
		l.section = string(text[1 : len(text)-1])
		return nil
	}
	key, value, ok := cutEntry(text)
	switch {
	case !ok:
		return errors.New("it is neither a section nor an entry")
	case l.section == "backrest" && string(key) == "backrest-checksum":
		return json.Unmarshal(value, &l.claimedSum)
	case l.section == "backrest" && string(key) == "backrest-format":
		if err = json.Unmarshal(value, &l.format); err == nil {
			err = checkFormat(l.format)
		}
	case l.section == "cipher" && string(key) == "cipher-pass":
		l.keys, err = parseKeyring(value)
	default:
		err = l.visit(l.section, key, value)
	}
	l.add(key, value)
	return err
}

// cutEntry splits a line at the first equals sign that JSON follows, since a key may
// be a file's name.
func cutEntry(text []byte) (key, value []byte, ok bool) {
	const mostInKey = 255
	for at, tries := 0, 0; tries <= mostInKey; tries++ {
		i := bytes.IndexByte(text[at:], '=')
		if i < 0 {
			break
		}
		at += i + 1
		if value = text[at:]; bytes.IndexByte(value, '=') < 0 || json.Valid(value) {
			return text[:at-1], value, at > 1
		}
	}
	return nil, nil, false
}

var keyEscaper = strings.NewReplacer(`"`, `\"`, `\`, `\\`, "\r", `\r`, "\t", `\t`, "\b", `\b`, "\f", `\f`)

// add takes an entry into the checksum.
func (l *list) add(key, value []byte) {
	l.spelt.Reset()
	switch l.summedSection {
	case l.section:
		l.spelt.WriteString(`,"`)
	case "":
		l.spelt.WriteString(`{"` + l.section + `":{"`)
	default:
		l.spelt.WriteString(`},"` + l.section + `":{"`)
	}
	l.summedSection = l.section
	keyEscaper.WriteString(&l.spelt, string(key))
	l.spelt.WriteString(`":`)
	l.spelt.Write(value)
	l.sum.Write(l.spelt.Bytes())
}

func (l *list) finish() error {
	io.WriteString(l.sum, "}}")
	switch {
	case l.claimedSum == "":
		return io.ErrUnexpectedEOF
	case l.claimedSum != hex.EncodeToString(l.sum.Sum(nil)):
		return errors.New("it does not match its checksum")
	case l.format == 0:
		return errors.New("it names no format")
	}
	return nil
}

// explain turns an error from reading or parsing an object into one for the user.
func explain(place string, err error) error {
	if format, ok := errors.AsType[formatError](err); ok {
		return failure.Unsupported.Errorf("%s %w", place, format)
	} else if errors.Is(err, errPastLimit) {
		return failure.Unsupported.Errorf("%s: %w", place, err)
	} else if failure.KindOf(err) == failure.Configuration {
		return err
	}
	return repo.Blame(place, err)
}

// readList parses a list or, if that fails, its copy.
func readList[T any](ctx context.Context, store blob.Store, name string, warn func(string), parse func(place string, r io.Reader) (T, error)) (T, error) {
	read := func(name string) (_ T, missing bool, _ error) {
		in := fetch(ctx, store, extent{name, 0, blob.ToEnd}, chunkSize)
		defer in.Close()
		parsed, err := parse(store.Locate(name), in)
		if err != nil {
			err = in.cause(err)
		}
		return parsed, errors.Is(err, fs.ErrNotExist), explain(store.Locate(name), err)
	}
	parsed, missing, err := read(name)
	if err == nil || ctx.Err() != nil || errors.Is(err, errPastLimit) {
		return parsed, err
	}
	parsed, copyMissing, copyErr := read(name + copySuffix)
	switch {
	case copyErr == nil && failure.KindOf(err) != "":
		// The passphrase and the format have just proved good.
		warn(fmt.Sprintf("%s is damaged; using its copy", store.Locate(name)))
	case copyErr == nil:
		warn(fmt.Sprintf("%v; using its copy", err))
	case missing && !copyMissing, isDamage(err) && !isDamage(copyErr):
		return parsed, copyErr
	default:
		return parsed, err
	}
	return parsed, nil
}
