package wal_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/wal"
)

// A Reader that checks ahead returns the same records and stops with the same
// error as one that does not, wherever the log is damaged.
func TestCheckingAheadChangesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	l := newLog(1, origin)
	for l.Position() < origin+300_000 {
		l.add(random.IntN([]int{40, 300, 300, 9000, 20000}[random.IntN(5)]))
	}
	_, sound := l.Bytes()
	var records, vouched int
	for trial := range 1500 {
		data := bytes.Clone(sound)
		record := l.records[random.IntN(len(l.records))]
		at := []int{
			int(record.lsn-origin) + random.IntN(int(record.end-record.lsn)),
			int(record.lsn-origin) + random.IntN(24),
			int(record.lsn-origin)&^8191 + random.IntN(24),
		}[trial%3]
		data[at] ^= 1 << random.IntN(8)
		t.Run(fmt.Sprint("byte ", at), func(t *testing.T) {
			config := aio.Config{Method: aio.Sync, CombineLimit: 64 << 10}
			plain, _ := open(t, inMemory(data), config, wal.Options{})
			ahead, _ := open(t, inMemory(data), config, wal.Options{CheckAhead: true})
			for {
				want, wantErr := plain.Next(t.Context())
				got, err := ahead.Next(t.Context())
				if fmt.Sprint(err) != fmt.Sprint(wantErr) || ahead.Tail() != plain.Tail() {
					t.Fatalf("got %v at %+v; want %v at %+v", err, ahead.Tail(), wantErr, plain.Tail())
				}
				if err != nil {
					return
				}
				if got.LSN != want.LSN || got.End != want.End || !bytes.Equal(got.Raw, want.Raw) {
					t.Fatalf("the record at %s differs", want.LSN)
				}
				if records++; ahead.WasIndexed() {
					vouched++
				}
			}
		})
	}
	if vouched < records/5 {
		t.Errorf("only %d of %d records were checked ahead", vouched, records)
	}
}
