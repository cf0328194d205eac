// Package datum turns PostgreSQL's stored values into the text that the
// server prints for them, and orders the values of the common key types.
//
// The text is that of a session with the default settings in UTC: DateStyle
// ISO, IntervalStyle postgres, bytea_output hex, extra_float_digits 1 and
// lc_monetary C.
// Strings stay in the database's encoding.
//
// A value's data is its bytes once the header of a variable-length value is
// removed and any compression undone; see package toast. Bytes that no value of
// the type can have are an error, never a panic, and nothing is allocated on
// the word of a length alone.
package datum

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"strconv"

	"github.com/pgahead/pgahead/internal/pg/toast"
	"github.com/pgahead/pgahead/internal/pg/tuple"
)

var le = binary.LittleEndian

// Kind is a way to store and print values. Several types may share one.
type Kind uint8

// The kinds. Those up to MACAddr8 never print a character that needs quoting
// or escaping in COPY's output.
const (
	Bool Kind = iota + 1
	Int2
	Int4
	Int8
	Uint4 // oid, xid, cid
	Uint8 // xid8
	Float4
	Float8
	Numeric
	Date
	Time
	TimeTZ
	Timestamp
	TimestampTZ
	Interval
	FiniteInterval // before PostgreSQL 17, whose infinities were then ordinary values
	UUID
	LSN
	PaddedLSN // from PostgreSQL 19 on, with eight digits after the slash
	Inet
	CIDR
	MACAddr
	MACAddr8

	Text
	PaddedText // char(n): trailing spaces do not count in comparisons
	Name
	Char // "char"
	Bytea
	Bits
	TID
	XML
	JSONB
	Enum
	Array
	Vector // int2vector, oidvector
	Composite
	Range
	Multirange
	AnyArray // of the catalogs, whose values say what their elements are

	Money
	Point
	Segment
	Box
	Line
	Circle
	Path
	Polygon
	TSVector
	TSQuery
	JSONPath
	Snapshot
	Alias // the reg* types
	ACLItem
	NDistinct
	Dependencies
	NDistinctList  // from PostgreSQL 19 on, which prints a JSON array
	DependencyList // likewise
	IndexOnly      // SQL can declare a column of such a type, but can only make it null

	Hstore
	LTree
	LQuery
	LTxtQuery
	FloatVector // pgvector's vector
	HalfVector
	SparseVector
	Geometry // PostGIS's geometry and geography

	kindCount
)

// fixedSizes has the length of the data of each kind that has only one.
var fixedSizes = [kindCount]int{
	Bool: 1, Int2: 2, Int4: 4, Int8: 8, Uint4: 4, Uint8: 8, Float4: 4, Float8: 8,
	Date: 4, Time: 8, TimeTZ: 12, Timestamp: 8, TimestampTZ: 8, Interval: 16, FiniteInterval: 16,
	UUID: 16, LSN: 8, PaddedLSN: 8, MACAddr: 6, MACAddr8: 8, Char: 1, TID: tuple.IDSize, Enum: 4,
	Money: 8, Point: 16, Segment: 32, Box: 32, Line: 24, Circle: 24, Alias: 4,
}

// Type describes a type well enough to print its values. A domain is described
// as its base type. It does not change once built, so goroutines may share it.
type Type struct {
	Name      string // for messages
	Kind      Kind
	Storage   tuple.Column
	Delimiter byte // between its values in an array

	Element *Type             // of an array, vector, range or multirange
	Labels  map[uint32]string // by OID: an enum's labels, or the names of an alias's objects or an aclitem's roles
	Types   map[uint32]*Type  // by OID: the elements that an anyarray may have
	Fields  []*Type           // of a composite; nil for a dropped one
	Layout  []tuple.Column    // of a composite, one for each field
}

// IsBare reports whether the text of every value is not empty and has no
// backslash, quote, comma or control character.
func (t *Type) IsBare() bool { return t.Kind <= MACAddr8 }

// IsNumber reports whether values print as numbers.
func (t *Type) IsNumber() bool { return Int2 <= t.Kind && t.Kind <= Numeric }

// Data returns the data of a stored value that is not external, as toast.Inline does.
func (t *Type) Data(stored []byte, scratch *[]byte) ([]byte, error) {
	if t.Storage.Len != tuple.Varlena {
		return stored, nil
	}
	return toast.Inline(stored, scratch)
}

func (t *Type) invalid() error { return fmt.Errorf("the stored value is not a valid %s", t.Name) }

func (t *Type) fits(data []byte) bool {
	return fixedSizes[t.Kind] == 0 || fixedSizes[t.Kind] == len(data)
}

// Append appends the text of the value with the given data to dst. After an
// error the bytes past len(dst) mean nothing.
func (t *Type) Append(dst, data []byte) ([]byte, error) {
	if !t.fits(data) {
		return dst, t.invalid()
	}
	switch t.Kind {
	case Enum:
		if label, ok := t.Labels[le.Uint32(data)]; ok {
			return append(dst, label...), nil
		}
		return dst, fmt.Errorf("enum %s has no label with OID %d", t.Name, le.Uint32(data))
	case Array, Vector:
		return t.appendArray(dst, data)
	case AnyArray:
		return t.appendAnyArray(dst, data)
	case Alias:
		return t.appendName(dst, le.Uint32(data))
	case ACLItem:
		return t.appendACLItem(dst, data)
	case Composite:
		return t.appendComposite(dst, data)
	case Range:
		return t.appendRange(dst, data)
	case Multirange:
		return t.appendMultirange(dst, data)
	}
	text, ok := appendScalar(dst, t.Kind, data)
	if !ok {
		return dst, t.invalid()
	}
	return text, nil
}

// appendStored is Append for a value inside another, which still has its header.
func (t *Type) appendStored(dst, stored []byte) ([]byte, error) {
	var scratch []byte
	data, err := t.Data(stored, &scratch)
	if err != nil {
		return dst, err
	}
	return t.Append(dst, data)
}

func appendScalar(dst []byte, kind Kind, data []byte) (text []byte, ok bool) {
	switch kind {
	case Text, PaddedText:
		return append(dst, data...), bytes.IndexByte(data, 0) < 0
	case Int2, Int4, Int8:
		return strconv.AppendInt(dst, signed(data), 10), true
	case Bool:
		return append(dst, "ft"[data[0]&1]), data[0] <= 1
	case Uint4:
		return strconv.AppendUint(dst, uint64(le.Uint32(data)), 10), true
	case Uint8:
		return strconv.AppendUint(dst, le.Uint64(data), 10), true
	case Float4, Float8:
		return appendFloat(dst, float(data), 8*len(data)), true
	case Numeric:
		return appendNumeric(dst, data)
	case Date:
		return appendDate(dst, signed(data))
	case Time, TimeTZ:
		return appendTime(dst, data)
	case Timestamp, TimestampTZ:
		return appendTimestamp(dst, signed(data), kind == TimestampTZ)
	case Interval, FiniteInterval:
		return appendInterval(dst, data, kind == Interval), true
	case UUID:
		return appendUUID(dst, data), true
	case LSN:
		return fmt.Appendf(dst, "%X/%X", le.Uint32(data[4:]), le.Uint32(data)), true
	case PaddedLSN:
		return fmt.Appendf(dst, "%X/%08X", le.Uint32(data[4:]), le.Uint32(data)), true
	case Inet, CIDR:
		return appendInet(dst, data, kind == CIDR)
	case MACAddr, MACAddr8:
		return appendMAC(dst, data), true
	case Name:
		name, _, ok := bytes.Cut(data, []byte{0})
		return append(dst, name...), ok
	case Char:
		return appendChar(dst, data[0]), true
	case Bytea:
		return hex.AppendEncode(append(dst, `\x`...), data), true
	case Bits:
		return appendBits(dst, data)
	case TID:
		return append(dst, tuple.DecodeID(data).String()...), true
	case XML:
		return appendXML(dst, data), bytes.IndexByte(data, 0) < 0
	case JSONB:
		return appendJSONB(dst, data, 0)
	case Money:
		return appendMoney(dst, signed(data)), true
	case Point, Segment, Box, Line, Circle:
		return appendShape(dst, shapeForms[kind], data), true
	case Path:
		return appendPath(dst, data)
	case Polygon:
		return appendPolygon(dst, data)
	case TSVector:
		return appendTSVector(dst, data)
	case TSQuery:
		return appendTSQuery(dst, data)
	case JSONPath:
		return appendJSONPath(dst, data)
	case Snapshot:
		return appendSnapshot(dst, data)
	case NDistinct, Dependencies, NDistinctList, DependencyList:
		return appendStatistics(dst, data, kind)
	}
	return appendExtension(dst, kind, data)
}

func appendExtension(dst []byte, kind Kind, data []byte) (text []byte, ok bool) {
	switch kind {
	case Hstore:
		return appendHstore(dst, data)
	case LTree:
		return appendLTree(dst, data)
	case LQuery:
		return appendLQuery(dst, data)
	case LTxtQuery:
		return appendLTxtQuery(dst, data)
	case FloatVector:
		return appendDenseVector(dst, data, 4)
	case HalfVector:
		return appendDenseVector(dst, data, 2)
	case SparseVector:
		return appendSparseVector(dst, data)
	case Geometry:
		return appendGeometry(dst, data)
	}
	return dst, false
}

// signed reads an integer of 2, 4 or 8 bytes.
func signed(data []byte) int64 {
	switch len(data) {
	case 2:
		return int64(int16(le.Uint16(data)))
	case 4:
		return int64(int32(le.Uint32(data)))
	}
	return int64(le.Uint64(data))
}

// float reads a floating-point number of 4 or 8 bytes.
func float(data []byte) float64 {
	if len(data) == 4 {
		return float64(math.Float32frombits(le.Uint32(data)))
	}
	return math.Float64frombits(le.Uint64(data))
}
