package datum

import "strconv"

// appendTSVector prints
//
//	count | an entry for each lexeme | the lexemes
//
// An entry is, from its top bit: offset(20) length(11) has positions(1). Those follow
// their lexeme at an even offset: a count, and for each weight(2) position(14).
func appendTSVector(dst, data []byte) ([]byte, bool) {
	r := reader{rest: data}
	count := r.count(r.uint32(), 4)
	entries := reader{rest: r.take(4 * count)}
	unused := len(r.rest) // lexemes may be stored in any order, but do not share bytes
	for i := range count {
		entry := entries.uint32()
		offset, length := entry>>12, entry>>1&0x7ff
		lexeme := readerAt(r.rest, offset)
		before := len(lexeme.rest)
		dst = appendLexeme(separate(dst, i, " "), lexeme.text(length))
		if entry&1 != 0 {
			lexeme.take((offset + length) % 2)
			dst = appendPositions(dst, &lexeme)
		}
		if unused -= before - len(lexeme.rest); lexeme.failed || unused < 0 {
			return dst, false
		}
	}
	return dst, !r.failed
}

func appendPositions(dst []byte, r *reader) []byte {
	for i := range r.count(r.uint16(), 2) {
		position := r.uint16()
		dst = strconv.AppendInt(append(dst, ":,"[min(i, 1)]), int64(position&0x3fff), 10)
		if weight := position >> 14; weight != 0 {
			dst = append(dst, "DCBA"[weight])
		}
	}
	return dst
}

func appendLexeme(dst, lexeme []byte) []byte {
	dst = append(dst, '\'')
	for _, c := range lexeme {
		if dst = append(dst, c); c == '\'' || c == '\\' {
			dst = append(dst, c)
		}
	}
	return append(dst, '\'')
}

// queryTree is a tsquery or an ltxtquery:
//
//	count | items of 12 bytes | the operands' strings
//
// An operator is followed by the items of its right operand, and then by those of its left.
type queryTree struct{ items, strings []byte }

const queryItemSize = 12

func decodeQueryTree(data []byte) (_ queryTree, ok bool) {
	r := reader{rest: data}
	items := r.take(queryItemSize * r.uint32())
	return queryTree{items, r.rest}, !r.failed
}

// operands divides the items after the first. Its left operand starts with item number at.
func (q queryTree) operands(at int) (left, right queryTree, ok bool) {
	if at *= queryItemSize; at < queryItemSize || at > len(q.items) {
		return left, right, false
	}
	return queryTree{q.items[at:], q.strings}, queryTree{q.items[queryItemSize:at], q.strings}, true
}

// operand is what a first item that is a negation applies to.
func (q queryTree) operand() queryTree { return queryTree{q.items[queryItemSize:], q.strings} }

// word returns the string of a tree that is one operand.
func (q queryTree) word(offset, length int) ([]byte, bool) {
	r := readerAt(q.strings, offset)
	word := r.text(length)
	return word, r.require(r.uint8() == 0 && len(q.items) == queryItemSize)
}

// The items of a tsquery are
//
//	1 | weights | is a prefix | unused(5) | offset(20 bits) length(12 bits)
//	2 | operator | distance(2) | where the left operand starts(4) | unused(4)
const (
	tsOperand, tsOperator        = 1, 2
	tsNot, tsAnd, tsOr, tsPhrase = 1, 2, 3, 4
)

var tsPriorities = [256]int{tsOr: 1, tsAnd: 2, tsPhrase: 3, tsNot: 4}

func appendTSQuery(dst, data []byte) ([]byte, bool) {
	q, ok := decodeQueryTree(data)
	if !ok || len(q.items) == 0 {
		return dst, ok
	}
	return q.appendTS(dst, 0, 0)
}

// appendTS puts the tree in parentheses if its operator's priority is below least.
func (q queryTree) appendTS(dst []byte, least, depth int) (_ []byte, ok bool) {
	if len(q.items) == 0 || depth > maxDepth {
		return dst, false
	}
	operator := q.items[1]
	switch priority := tsPriorities[operator]; {
	case q.items[0] == tsOperand:
		return q.appendTSOperand(dst)
	case q.items[0] != tsOperator || priority == 0:
		return dst, false
	case priority < least:
		dst, ok = q.appendTS(append(dst, "( "...), 0, depth)
		return append(dst, " )"...), ok
	default:
		least = priority
	}
	if operator == tsNot {
		return q.operand().appendTS(append(dst, '!'), least, depth+1)
	}
	left, right, ok := q.operands(int(le.Uint32(q.items[4:])))
	if ok {
		dst, ok = left.appendTS(dst, least, depth+1)
	}
	if !ok {
		return dst, false
	}
	switch distance := signed(q.items[2:4]); {
	case operator != tsPhrase:
		return right.appendTS(append(dst, ' ', "&|"[operator-tsAnd], ' '), least, depth+1)
	case distance == 1:
		dst = append(dst, " <-> "...)
	default:
		dst = append(strconv.AppendInt(append(dst, " <"...), distance, 10), "> "...)
	}
	return right.appendTS(dst, least+1, depth+1) // phrases are not associative
}

func (q queryTree) appendTSOperand(dst []byte) ([]byte, bool) {
	weights, prefix, place := q.items[1], q.items[2] != 0, int(le.Uint32(q.items[8:]))
	word, ok := q.word(place>>12, place&0xfff)
	if dst = appendLexeme(dst, word); weights != 0 || prefix {
		dst = append(dst, ':')
	}
	if prefix {
		dst = append(dst, '*')
	}
	for i, letter := range []byte("ABCD") {
		if weights&(8>>i) != 0 {
			dst = append(dst, letter)
		}
	}
	return dst, ok
}
