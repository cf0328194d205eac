package wal_test

import (
	"context"
	"fmt"
	"io"
	"log"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/wal"
)

// List the pages that the WAL changes from one segment on, as an incremental
// backup needs to.
func ExampleReader() {
	const segmentSize wal.SegmentSize = 16 << 20
	timeline, start, _ := segmentSize.ParseName("000000010000000000000007")

	engine, err := aio.New(aio.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	reader, err := wal.NewReader(engine, wal.Dir("/var/lib/postgresql/18/main/pg_wal", segmentSize), wal.Options{
		Start: start, Seek: true, History: wal.History{{Timeline: timeline}}, SegmentSize: segmentSize,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer reader.Close()

	for {
		record, err := reader.Next(context.Background())
		if err == io.EOF {
			fmt.Println("the log ends at", reader.Tail().End)
			return
		} else if err != nil {
			log.Fatal(err) // a *wal.DamageError if the log breaks off before its end
		}
		for _, block := range record.Blocks {
			fmt.Println(record.LSN, block.Relation, block.Fork, block.Number)
		}
	}
}
