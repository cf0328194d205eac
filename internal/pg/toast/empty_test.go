package toast

import "testing"

func TestCompressedValueOfNoLength(t *testing.T) {
	var scratch []byte
	if data, err := Decompress([]byte{0, 0, 0, methodLZ4 << 6, 0x10, 'x', 1, 0, 0}, &scratch); err == nil {
		t.Errorf("got %q", data)
	}
}
