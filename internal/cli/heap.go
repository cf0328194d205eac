package cli

import "runtime/debug"

// heapFloor is never touched, and so takes no memory.
var heapFloor []byte

// keepHeapSmall has garbage collected once it is a quarter of the heap, which is part of
// --memory. The floor keeps a small heap from being collected at every megabyte.
func keepHeapSmall() {
	if heapFloor == nil {
		heapFloor = make([]byte, 8<<20)
	}
	debug.SetGCPercent(25)
}
