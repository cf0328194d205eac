package datum

import (
	"strconv"
	"strings"
)

// appendLTree prints a count, and that many labels, each after its length and
// padded to eight bytes.
func appendLTree(dst, data []byte) ([]byte, bool) {
	r := reader{rest: data}
	count := r.uint16()
	r.take(2)
	for i := range r.count(count, 8) {
		length := r.uint16()
		dst = append(separate(dst, i, "."), r.text(length)...)
		r.take(-(length + 2) & 7)
	}
	return dst, !r.failed
}

const (
	lqueryNegated   = 0x10
	lqueryCounted   = 0x20
	lqueryUnlimited = 0xffff
)

// appendLQuery prints a count(2), ten bytes that only serve matching, and levels
// that start with their size and are padded to eight bytes.
func appendLQuery(dst, data []byte) ([]byte, bool) {
	r := reader{rest: data}
	count := r.uint16()
	r.take(10)
	for i := range r.count(count, 16) {
		level := reader{rest: r.take(align(r.uint16(), 8) - 2)}
		if dst = appendLevel(separate(dst, i, "."), &level); level.failed {
			return dst, false
		}
	}
	return dst, !r.failed
}

// appendLevel prints
//
//	flags(2) | labels(2) | least(2) | most(2) | unused(6) | for each label: hash(4) length(2) flags(1) text
//
// A label takes eight bytes more than its text padded to eight. A level with none is a star.
func appendLevel(dst []byte, r *reader) []byte {
	flags, labels, least, most := r.uint16(), r.uint16(), r.uint16(), r.uint16()
	r.take(6)
	if labels == 0 {
		dst = append(dst, '*')
	} else if flags&lqueryNegated != 0 {
		dst = append(dst, '!')
	}
	padding := 0
	for i := range r.count(labels, 8) {
		r.take(padding + 4)
		length, modifiers := r.uint16(), r.uint8()
		dst = appendLabel(separate(dst, i, "|"), r.text(length), modifiers)
		padding = 1 + -length&7
	}
	if labels == 0 && (least != 0 || most != lqueryUnlimited) || labels != 0 && flags&lqueryCounted != 0 {
		dst = appendQuantifier(dst, least, most)
	}
	return dst
}

func appendQuantifier(dst []byte, least, most int) []byte {
	if dst = append(dst, '{'); least != 0 || least == most {
		dst = strconv.AppendInt(dst, int64(least), 10)
	}
	if least != most {
		if dst = append(dst, ','); most != lqueryUnlimited {
			dst = strconv.AppendInt(dst, int64(most), 10)
		}
	}
	return append(dst, '}')
}

func appendLabel(dst, label []byte, modifiers int) []byte {
	dst = append(dst, label...)
	for i, sign := range []byte("%@*") {
		if modifiers&(4>>i) != 0 {
			dst = append(dst, sign)
		}
	}
	return dst
}

// An item of an ltxtquery is
//
//	type(2) | where the left operand starts(2) | the operator's character(4) | flags | length | offset(2)
const ltxtOperand, ltxtOperator = 2, 3

func appendLTxtQuery(dst, data []byte) ([]byte, bool) {
	q, ok := decodeQueryTree(data)
	if !ok {
		return dst, false
	}
	return q.appendLTxt(dst, "", 0)
}

// appendLTxt puts the tree in parentheses if its operator is one of enclosed.
func (q queryTree) appendLTxt(dst []byte, enclosed string, depth int) (_ []byte, ok bool) {
	if len(q.items) == 0 || depth > maxDepth {
		return dst, false
	}
	switch kind, operator := le.Uint16(q.items), q.items[4]; {
	case kind == ltxtOperand:
		word, ok := q.word(int(le.Uint16(q.items[10:])), int(q.items[9]))
		return appendLabel(dst, word, int(q.items[8])), ok
	case kind != ltxtOperator:
	case strings.IndexByte(enclosed, operator) >= 0:
		dst, ok = q.appendLTxt(append(dst, "( "...), "", depth)
		return append(dst, " )"...), ok
	case operator == '!':
		return q.operand().appendLTxt(append(dst, '!'), "!&|", depth+1)
	case operator == '&' || operator == '|':
		left, right, ok := q.operands(int(le.Uint16(q.items[2:])))
		if ok {
			dst, ok = left.appendLTxt(dst, "|", depth+1)
		}
		if ok {
			return right.appendLTxt(append(dst, ' ', operator, ' '), "|", depth+1)
		}
	}
	return dst, false
}
