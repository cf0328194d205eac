package walsource

// pace decides how many segments to fetch ahead. It opens up as fetches succeed,
// so that a reader at the end of the archive wastes few, and falls back to one
// at a time for a command that cannot run beside itself.
type pace struct {
	limit  int // the most that may run at once
	window int // how many to have started beyond the segment in use

	together int // fetches that succeeded beside others since the last collision
	penance  int // fetches still to make one at a time
	sentence int // what the last collision cost
}

// firstSentence is how long one collision keeps fetches apart. It may have been
// a passing fault of the network, but each further one costs ten times more.
const firstSentence = 100

func (p *pace) hit(crowded bool) {
	if p.penance > 0 {
		p.penance--
		p.window = 1
		return
	}
	if crowded {
		p.together++
	}
	p.window = min(p.limit, max(2, 4*p.window))
}

func (p *pace) miss() { p.window = 0 }

func (p *pace) collide() {
	if p.penance == 0 {
		p.sentence = max(firstSentence, 10*p.sentence)
	}
	p.penance, p.together = p.sentence, 0
}

// sociable reports whether the command has been seen to work beside itself.
func (p *pace) sociable() bool { return p.together > 2 }

// width is how many fetches may run at once now.
func (p *pace) width() int {
	if p.penance > 0 {
		return 1
	}
	return p.limit
}
