package datum

// shapeForms has the text of the geometric types of fixed size. Each # stands
// for the next float8 of the data.
var shapeForms = [kindCount]string{
	Point: "(#,#)", Segment: "[(#,#),(#,#)]", Box: "(#,#),(#,#)", Line: "{#,#,#}", Circle: "<(#,#),#>",
}

func appendShape(dst []byte, form string, data []byte) []byte {
	for _, c := range []byte(form) {
		if c == '#' {
			dst, data = appendFloat(dst, float(data[:8]), 64), data[8:]
		} else {
			dst = append(dst, c)
		}
	}
	return dst
}

// appendPath prints: count(4) | closed(4) | unused(4) | points.
func appendPath(dst, data []byte) ([]byte, bool) {
	r := reader{rest: data}
	count, brackets := r.uint32(), "[]"
	if r.uint32() != 0 {
		brackets = "()"
	}
	r.take(4)
	return appendPoints(dst, &r, count, brackets), r.done()
}

// appendPolygon prints: count(4) | bounding box | points.
func appendPolygon(dst, data []byte) ([]byte, bool) {
	r := reader{rest: data}
	count := r.uint32()
	r.take(fixedSizes[Box])
	return appendPoints(dst, &r, count, "()"), r.done()
}

func appendPoints(dst []byte, r *reader, count int, brackets string) []byte {
	dst = append(dst, brackets[0])
	for i := range r.count(count, fixedSizes[Point]) {
		dst = appendShape(separate(dst, i, ","), shapeForms[Point], r.take(fixedSizes[Point]))
	}
	return append(dst, brackets[1])
}
