package control

import "encoding/binary"

var le = binary.LittleEndian

// A field ties an offset to a pointer to an integer or a bool, so that one
// table serves both decoding and encoding.
type field struct {
	offset int
	value  any
}

// narrow is the value of a field that has four bytes in the file.
type narrow struct{ *uint64 }

// load fills the fields from data, which the caller has found long enough.
func load(data []byte, fields []field) {
	for _, f := range fields {
		if n, ok := f.value.(narrow); ok {
			*n.uint64 = uint64(le.Uint32(data[f.offset:]))
		} else if _, err := binary.Decode(data[f.offset:], le, f.value); err != nil {
			panic("control: bad field table: " + err.Error())
		}
	}
}

// store is the reverse of load. It leaves the bytes between fields alone.
func store(data []byte, fields []field) {
	for _, f := range fields {
		if n, ok := f.value.(narrow); ok {
			le.PutUint32(data[f.offset:], uint32(*n.uint64))
		} else if _, err := binary.Encode(data[f.offset:], le, f.value); err != nil {
			panic("control: bad field table: " + err.Error())
		}
	}
}
