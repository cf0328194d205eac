package readstream

// A fifo is a queue in a ring that grows to the largest size needed.
type fifo[T any] struct {
	ring      []T // its length is a power of two
	head, len int
}

func (q *fifo[T]) push(v T) {
	if q.len == len(q.ring) {
		ring := make([]T, max(2*q.len, 8))
		copy(ring[copy(ring, q.ring[q.head:]):], q.ring[:q.head])
		q.ring, q.head = ring, 0
	}
	q.ring[(q.head+q.len)&(len(q.ring)-1)] = v
	q.len++
}

func (q *fifo[T]) front() T { return q.ring[q.head] }

func (q *fifo[T]) pop() T {
	var zero T
	v := q.ring[q.head]
	q.ring[q.head] = zero
	q.head, q.len = (q.head+1)&(len(q.ring)-1), q.len-1
	return v
}
