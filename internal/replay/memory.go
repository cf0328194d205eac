package replay

import "github.com/pgahead/pgahead/internal/replay/pagestore"

// overhead is the most that a run takes whatever its WAL: for the program, the
// buffers that WAL is read into, and the pages of commit status.
const overhead = 64 << 20

// memoryPerJob keeps what each job takes besides pages a small part of the whole.
const memoryPerJob = 8 << 20

// ShareMemory divides a run's memory between the page store and the decompression of
// an archive. They get at least half, so a small limit is exceeded by some of the overhead.
func ShareMemory(memory int64, readsInPlace bool) (forPages, forSource int64) {
	usable := max(memory-overhead, memory/2)
	if readsInPlace {
		// With two segments of the usual size, one is decompressed while the other is replayed.
		forSource = min(max(usable/4, min(usable/3, 32<<20)), 256<<20)
	}
	return max(usable-forSource, pagestore.MinMemory), forSource
}

// ShareWithStream takes the memory for streamed WAL from the page store's.
func ShareWithStream(memory int64) (forPages, forStream int64) {
	return max(memory-memory/4, pagestore.MinMemory), memory / 4
}
