package readstream

import "time"

// Stats describes a stream's work since it was made.
type Stats struct {
	Blocks  int64 // given to the consumer, repeats included
	Hits    int64 // those of them that needed no read of their own
	Reads   int64 // pages read, including any that were never consumed
	Bridged int64 // those of them that were read only to join two runs
	IOs     int64
	Waits   int64         // times that the consumer was blocked
	IOTime  time.Duration // spent starting reads and being blocked

	// The distance here is how many different blocks were pinned at each fetch.
	DistanceSum int64
	MaxDistance int
	Capacity    int // the most that it could have been
}

// MeanIOSize returns the mean number of pages in an I/O.
func (s Stats) MeanIOSize() float64 { return float64(s.Reads) / float64(max(s.IOs, 1)) }

// MeanDistance returns the mean look-ahead distance in blocks.
func (s Stats) MeanDistance() float64 { return float64(s.DistanceSum) / float64(max(s.Blocks, 1)) }

// Add folds another stream's figures into s.
func (s *Stats) Add(t Stats) {
	s.Blocks += t.Blocks
	s.Hits += t.Hits
	s.Reads += t.Reads
	s.Bridged += t.Bridged
	s.IOs += t.IOs
	s.Waits += t.Waits
	s.IOTime += t.IOTime
	s.DistanceSum += t.DistanceSum
	s.MaxDistance = max(s.MaxDistance, t.MaxDistance)
	s.Capacity = max(s.Capacity, t.Capacity)
}

func (s *Stats) delivered(hit bool, distance int) {
	s.Blocks++
	if hit {
		s.Hits++
	}
	s.DistanceSum += int64(distance)
	s.MaxDistance = max(s.MaxDistance, distance)
}
