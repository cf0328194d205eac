package wal

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
)

// The short cut must take only what the general decoder takes, and give the same.
func TestDecodeSimple(t *testing.T) {
	random, taken := rand.New(rand.NewPCG(1, 1)), 0
	for range 20000 {
		data, main := random.IntN(3), random.IntN(3)
		body := slices.Concat([]byte{0, byte(min(data, 1) * blockHasData), byte(data), 0}, []byte("relation and 1st"), []byte{idShortData, byte(main)}, []byte("abcd")[:data+main])
		for range random.IntN(3) {
			body[random.IntN(len(body))] ^= 1 << random.IntN(8)
		}
		used := Block{ID: 3, Fork: InitFork, WillInit: true, Image: Image{holeStart: 1, holeSize: 2, flags: 3, stored: body}, Data: body}
		short, general := Record{Blocks: []Block{used}[:0]}, Record{}
		if !short.decodeSimple(body) {
			continue
		}
		taken++
		if err := general.decodeAny(append(make([]byte, 24), body...)); err != nil || !reflect.DeepEqual(short, general) {
			t.Fatalf("%x gives %+v, and without the short cut %+v or %v", body, short, general, err)
		}
	}
	if taken < 5000 || taken > 19000 {
		t.Errorf("the short cut took %d of 20000 records", taken)
	}
}

type lastData []byte

func (d *lastData) Reset()                {}
func (d *lastData) Take(rec *Record) bool { *d = rec.Data; return true }

func TestDigestSeesNothingOfAMalformedRecord(t *testing.T) {
	seen := new(lastData)
	x := index{digest: seen}
	for _, c := range []struct{ body, want string }{{"\xff\x02ab", "ab"}, {"\xff\x09ab", ""}} {
		if x.offer(slices.Concat([]byte{28}, make([]byte, 23), []byte(c.body)), 0, 0); string(*seen) != c.want {
			t.Errorf("%q has the data %q", c.body, *seen)
		}
	}
}
