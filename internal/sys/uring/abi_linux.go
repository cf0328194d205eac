package uring

// The kernel's structures, from <linux/io_uring.h>.

const (
	setupCQSize    = 1 << 3
	featSingleMmap = 1 << 0
	sqeAsync       = 1 << 4
	offsetRings    = 0
	offsetEntries  = 0x10000000

	// featReadWritePosition came in Linux 5.6, with the last thing that is needed here: sqeAsync.
	featReadWritePosition = 1 << 3
)

type params struct {
	sqEntries, cqEntries uint32
	flags                uint32
	_                    [2]uint32
	features             uint32
	_                    [4]uint32
	sq                   struct {
		head, tail, _, _, _, _, array uint32
		_                             [3]uint32
	}
	cq struct {
		head, tail, _, _, _, entries uint32
		_                            [4]uint32
	}
}

type submission struct {
	opcode  Opcode
	flags   uint8
	_       uint16
	fd      int32
	offset  uint64
	address uint64
	length  uint32
	_       uint32
	tag     uint64
	_       [3]uint64
}

// A Completion is the outcome of a Request.
type Completion struct {
	Tag    uint64
	result int32
	_      uint32
}
