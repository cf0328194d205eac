// Package wal reads the write-ahead log of PostgreSQL 15 to 19.
//
// The log is one sequence of bytes, addressed by LSN and cut into segment
// files, and those into 8 kB pages. Records start on 8-byte boundaries and run
// on across page headers:
//
//	| header | record | record | rec | header | ord | record | zeros or old bytes
//	'------------ page --------------'
//
//	0        4     8          16     17     20    24
//	+--------+-----+----------+------+------+-----+---------------+----------------+-----------+
//	| length | xid | previous | info | rmgr | CRC | block headers | images, blocks | main data |
//	+--------+-----+----------+------+------+-----+---------------+----------------+-----------+
//
// A Reader keeps large reads in flight ahead of its caller, checks every page
// header and record, and decodes records where they lie. The log has no end
// mark: it ends at the first record that fails a check. The Reader then looks
// further, and reports io.EOF only if nothing valid lies beyond; otherwise it
// reports a DamageError.
//
// The files may be growing. Bytes that fail a check are thrown away and read
// again, so a half-written page is never served from an old copy.
package wal
