package datum

import "slices"

// PostGIS stores a geometry or a geography as
//
//	SRID(3, big-endian) | flags | more flags(8)? | bounding box? | shape
//
// where a shape is a type(4), a count(4), and that many points, rings or shapes.
// A polygon has all its rings' counts first, padded to eight bytes. The text is
// extended well-known binary (EWKB), little-endian and in hexadecimal.
const (
	gisZ, gisM   = 0x01, 0x02
	gisBox       = 0x04
	gisGeodetic  = 0x08 // its box always has three dimensions
	gisMoreFlags = 0x10 // only in the second version
	gisVersion2  = 0x40

	ewkbZ, ewkbM, ewkbSRID = 0x80000000, 0x40000000, 0x20000000
	ewkbNaN                = 0x7ff8 << 48
)

// The stored types. Those not named hold other shapes.
const (
	gisPoint, gisLine, gisPolygon = 1, 2, 3
	gisCircularString             = 8
	gisPolyhedralSurface          = 13
	gisTriangle, gisTIN           = 14, 15
)

// ewkbTypes has EWKB's number for each stored type.
var ewkbTypes = [...]uint32{1: 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, gisPolyhedralSurface: 15, gisTriangle: 17, gisTIN: 16}

type geometry struct {
	reader
	dimensions int
	typeFlags  uint32
}

func appendGeometry(dst, data []byte) ([]byte, bool) {
	g := geometry{reader: reader{rest: data}, dimensions: 2}
	srid, flags := g.uint8()<<16|g.uint8()<<8|g.uint8(), g.uint8()
	g.require(srid < 1_000_000)
	if flags&gisZ != 0 {
		g.dimensions, g.typeFlags = g.dimensions+1, ewkbZ
	}
	if flags&gisM != 0 {
		g.dimensions, g.typeFlags = g.dimensions+1, g.typeFlags|ewkbM
	}
	if flags&gisVersion2 != 0 && flags&gisMoreFlags != 0 {
		g.take(8)
	}
	if flags&gisBox != 0 && flags&gisGeodetic != 0 {
		g.take(8 * 3)
	} else if flags&gisBox != 0 {
		g.take(8 * g.dimensions)
	}
	text := g.appendShape(dst, uint32(srid), 0)
	return expandToHex(text, len(dst)), g.done()
}

func (g *geometry) appendShape(dst []byte, srid uint32, depth int) []byte {
	kind, count := g.uint32(), g.uint32()
	if !g.require(0 < kind && kind < len(ewkbTypes) && depth <= maxDepth) {
		return dst
	}
	const littleEndian = 1
	if dst = append(dst, littleEndian); srid == 0 {
		dst = le.AppendUint32(dst, ewkbTypes[kind]|g.typeFlags)
	} else {
		dst = le.AppendUint32(le.AppendUint32(dst, ewkbTypes[kind]|g.typeFlags|ewkbSRID), srid)
	}
	switch {
	case kind == gisPoint && count == 0:
		for range g.dimensions {
			dst = le.AppendUint64(dst, ewkbNaN)
		}
		return dst
	case kind == gisPoint:
		g.require(count == 1)
		return append(dst, g.take(8*g.dimensions)...)
	case kind == gisLine, kind == gisCircularString:
		return g.appendPoints(dst, count)
	case kind == gisTriangle && count > 0:
		return g.appendPoints(le.AppendUint32(dst, 1), count)
	case kind == gisPolygon:
		return g.appendRings(dst, count)
	}
	dst = le.AppendUint32(dst, uint32(count))
	for range g.count(count, 8) {
		if dst = g.appendShape(dst, 0, depth+1); g.failed {
			break
		}
	}
	return dst
}

func (g *geometry) appendPoints(dst []byte, count int) []byte {
	return append(le.AppendUint32(dst, uint32(count)), g.take(8*g.dimensions*count)...)
}

func (g *geometry) appendRings(dst []byte, count int) []byte {
	count = g.count(count, 4)
	sizes := g.take(align(4*count, 8))
	if len(sizes) == 0 {
		return le.AppendUint32(dst, 0)
	}
	text := le.AppendUint32(dst, uint32(count))
	for i := range count {
		text = g.appendPoints(text, int(le.Uint32(sizes[4*i:])))
	}
	if le.Uint32(sizes) == 0 { // without a shell it is empty, whatever its holes
		return le.AppendUint32(dst, 0)
	}
	return text
}

// expandToHex replaces b[start:] with its hexadecimal digits, in upper case.
func expandToHex(b []byte, start int) []byte {
	const digits = "0123456789ABCDEF"
	n := len(b) - start
	b = slices.Grow(b, n)[:len(b)+n]
	for i := n - 1; i >= 0; i-- {
		c := b[start+i]
		b[start+2*i], b[start+2*i+1] = digits[c>>4], digits[c&15]
	}
	return b
}
