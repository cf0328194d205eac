package datum

import (
	"math"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/toast"
)

// A jsonpath is a header word and items. An item is
//
//	type(1) | padding to four bytes | link to the next step | what its type needs
//
// A link counts from the start of its item, and is 0 for none. Items are stored in the
// order of a walk that takes an item, its operands and its next step.
const (
	jsonpathVersion = 1
	jsonpathLax     = 0x80000000
)

// pathForm is how an item is stored and printed.
type pathForm uint8

const (
	pathWord      pathForm = iota + 1 // only its text
	pathString                        // its text, and a string in quotes
	pathNumber                        // a numeric with its header
	pathBool                          // a byte
	pathInfix                         // between two operands
	pathSign                          // before one operand
	pathAround                        // its text has one operand in place of the #
	pathMethod                        // one optional argument
	pathMethod2                       // two optional arguments
	pathSubscript                     // a count, and links to each range's first and last
	pathDescent                       // the least and the greatest depth
	pathRegex                         // flags, a link to the operand, and a string
)

type pathItem struct {
	form pathForm
	text string
	// looseness ranks the operators, from 1 for those that bind tightest.
	looseness int
}

// pathItems is indexed by type. New versions of PostgreSQL only add to its end.
var pathItems = [256]pathItem{
	{pathWord, "null", 0}, {pathString, "", 0}, {pathNumber, "", 0}, {pathBool, "", 0},
	{pathInfix, " && ", 5}, {pathInfix, " || ", 6}, {pathAround, "!(#)", 0}, {pathAround, "(#) is unknown", 0},
	{pathInfix, " == ", 4}, {pathInfix, " != ", 4}, {pathInfix, " < ", 4}, {pathInfix, " > ", 4}, {pathInfix, " <= ", 4}, {pathInfix, " >= ", 4},
	{pathInfix, " + ", 3}, {pathInfix, " - ", 3}, {pathInfix, " * ", 2}, {pathInfix, " / ", 2}, {pathInfix, " % ", 2},
	{pathSign, "+", 1}, {pathSign, "-", 1},
	{pathWord, "[*]", 0}, {pathWord, ".*", 0}, {pathSubscript, "", 0}, {pathDescent, ".**", 0}, {pathString, ".", 0},
	{pathWord, "@", 0}, {pathWord, "$", 0}, {pathString, "$", 0}, {pathAround, "?(#)", 0}, {pathAround, "exists (#)", 0},
	{pathWord, ".type()", 0}, {pathWord, ".size()", 0}, {pathWord, ".abs()", 0}, {pathWord, ".floor()", 0}, {pathWord, ".ceiling()", 0},
	{pathWord, ".double()", 0}, {pathMethod, ".datetime(", 0}, {pathWord, ".keyvalue()", 0},
	40: {pathWord, "last", 0}, {pathInfix, " starts with ", 4}, {pathRegex, " like_regex ", 0},
	// From PostgreSQL 17 on.
	{pathWord, ".bigint()", 0}, {pathWord, ".boolean()", 0}, {pathWord, ".date()", 0}, {pathMethod2, ".decimal(", 0},
	{pathWord, ".integer()", 0}, {pathWord, ".number()", 0}, {pathWord, ".string()", 0},
	{pathMethod, ".time(", 0}, {pathMethod, ".time_tz(", 0}, {pathMethod, ".timestamp(", 0}, {pathMethod, ".timestamp_tz(", 0},
	// From 19 on.
	{pathMethod2, ".replace(", 0}, {pathWord, ".lower()", 0}, {pathWord, ".upper()", 0},
	{pathMethod, ".ltrim(", 0}, {pathMethod, ".rtrim(", 0}, {pathMethod, ".btrim(", 0}, {pathWord, ".initcap()", 0}, {pathMethod2, ".split_part(", 0},
}

// An operator gets parentheses if it is at least as loose as its place says.
const (
	alwaysEnclose = 0
	neverEnclose  = math.MaxInt
)

// pathPrinter reads forward only, so that damaged links cannot make it print an item twice.
type pathPrinter struct {
	reader
	size, depth int
	text        []byte
}

func appendJSONPath(dst, data []byte) ([]byte, bool) {
	p := pathPrinter{reader: reader{rest: data}, size: len(data), text: dst}
	header := p.uint32()
	if p.require(header&^jsonpathLax == jsonpathVersion); header&jsonpathLax == 0 {
		p.put("strict ")
	}
	p.path(p.offset(), alwaysEnclose)
	return p.text, !p.failed
}

func (p *pathPrinter) offset() int  { return p.size - len(p.rest) }
func (p *pathPrinter) put(s string) { p.text = append(p.text, s...) }

func (p *pathPrinter) putIf(wanted bool, s string) {
	if wanted {
		p.put(s)
	}
}

// link reads a link of the item at an offset, and returns where it leads, or 0.
func (p *pathPrinter) link(from int) int {
	if distance := p.uint32(); distance != 0 {
		return from + distance
	}
	return 0
}

// path prints the item at an offset, and the steps that follow it.
func (p *pathPrinter) path(at, enclose int) {
	p.depth++
	for p.require(at != 0 && p.depth <= maxDepth) {
		p.take(at - p.offset())
		item := &pathItems[p.uint8()]
		p.take(-p.offset() & 3)
		next := p.link(at)
		operator := item.looseness > 0 || item.form == pathRegex
		enclosed := operator && item.looseness >= enclose || item.form == pathNumber && next != 0
		p.putIf(enclosed, "(")
		p.item(item, at)
		p.putIf(enclosed, ")")
		if at, enclose = next, alwaysEnclose; next == 0 {
			break
		}
	}
	p.depth--
}

func (p *pathPrinter) item(item *pathItem, at int) {
	switch item.form {
	case pathWord:
		p.put(item.text)
	case pathString:
		p.put(item.text)
		p.quote(p.take(p.uint32()))
	case pathNumber:
		p.number()
	case pathBool:
		p.put(strconv.FormatBool(p.uint8() != 0))
	case pathInfix:
		left, right := p.link(at), p.link(at)
		p.path(left, item.looseness)
		p.put(item.text)
		p.path(right, item.looseness)
	case pathSign:
		p.put(item.text)
		p.path(p.link(at), item.looseness)
	case pathAround:
		before, after, _ := strings.Cut(item.text, "#")
		p.put(before)
		p.path(p.link(at), neverEnclose)
		p.put(after)
	case pathMethod:
		p.call(item.text, p.link(at))
	case pathMethod2:
		p.call(item.text, p.link(at), p.link(at))
	case pathSubscript:
		p.subscripts(at)
	case pathDescent:
		p.put(item.text)
		p.depths(p.uint32(), p.uint32())
	case pathRegex:
		p.regex(item.text, at)
	default:
		p.require(false)
	}
}

// keep takes the result of appending to the text.
func (p *pathPrinter) keep(text []byte, ok bool) {
	p.text = text
	p.require(ok)
}

func (p *pathPrinter) quote(s []byte) { p.keep(appendJSONString(p.text, s)) }

func (p *pathPrinter) number() {
	if stored := p.take(toast.Size(p.rest)); p.require(len(stored) > 0) {
		data, _ := toast.Plain(stored)
		p.keep(appendNumeric(p.text, data))
	}
}

func (p *pathPrinter) call(opening string, arguments ...int) {
	p.put(opening)
	for i, argument := range arguments {
		if argument != 0 {
			p.putIf(i > 0, ",")
			p.path(argument, neverEnclose)
		}
	}
	p.put(")")
}

func (p *pathPrinter) subscripts(at int) {
	links := reader{rest: p.take(8 * p.uint32())}
	p.put("[")
	for i := 0; len(links.rest) > 0 && !p.failed; i++ {
		p.putIf(i > 0, ",")
		p.path(at+links.uint32(), neverEnclose)
		if last := links.uint32(); last != 0 {
			p.put(" to ")
			p.path(at+last, neverEnclose)
		}
	}
	p.put("]")
}

func (p *pathPrinter) depths(least, greatest int) {
	spell := func(depth int) string {
		if depth == math.MaxUint32 {
			return "last"
		}
		return strconv.Itoa(depth)
	}
	if least == greatest {
		p.put("{" + spell(least) + "}")
	} else if least != 0 || greatest != math.MaxUint32 {
		p.put("{" + spell(least) + " to " + spell(greatest) + "}")
	}
}

func (p *pathPrinter) regex(operator string, at int) {
	const letters = "ismxq"
	flags, operand := p.uint32(), p.link(at)
	pattern := p.take(p.uint32())
	p.path(operand, alwaysEnclose)
	p.put(operator)
	p.quote(pattern)
	if p.require(flags < 1<<len(letters)); flags != 0 {
		p.put(` flag "`)
		for i := range len(letters) {
			p.putIf(flags>>i&1 != 0, letters[i:i+1])
		}
		p.put(`"`)
	}
}
