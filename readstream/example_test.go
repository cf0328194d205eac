package readstream_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/bufpool"
	"github.com/pgahead/pgahead/readstream"
)

// openExample returns a file of 64 pages, each of which starts with its number.
func openExample() (file *bufpool.File, cleanUp func()) {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "example")
	check(err)
	content := make([]byte, 64*8192)
	for i := range 64 {
		content[i*8192] = byte(i)
	}
	path := filepath.Join(dir, "pages")
	check(os.WriteFile(path, content, 0o600))

	engine, err := aio.New(aio.Config{})
	check(err)
	pool, err := bufpool.New(engine, bufpool.Config{Size: 4 << 20})
	check(err)
	file, err = pool.Open(path, bufpool.FileOptions{})
	check(err)
	return file, func() {
		check(file.Close())
		check(pool.Close())
		check(engine.Close())
		check(os.RemoveAll(dir))
	}
}

// Blocks that come backwards, shuffled and repeated are delivered in that order
// and read in one I/O.
func Example() {
	file, cleanUp := openExample()
	defer cleanUp()

	blocks := []readstream.Block{9, 7, 8, 7, 5, 4}
	stream := readstream.New(context.Background(), file, readstream.List(blocks),
		readstream.Options{Expect: readstream.Everything})
	defer stream.Close()
	for item, err := range stream.All() {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(item.Buffer.Bytes()[0], " ")
	}
	stats := stream.Stats()
	fmt.Println("in", stats.IOs, "read of", stats.Reads, "pages")
	// Output: 9 7 8 7 5 4 in 1 read of 6 pages
}

// A source that has run out for now is asked again after Resume. Here each page
// tells the consumer which to visit next.
func ExampleStream_Resume() {
	file, cleanUp := openExample()
	defer cleanUp()

	todo := []readstream.Block{1}
	source := func() (block readstream.Block, _ struct{}, ok bool) {
		if ok = len(todo) > 0; ok {
			block, todo = todo[0], todo[1:]
		}
		return block, struct{}{}, ok
	}
	stream := readstream.New(context.Background(), file, source, readstream.Options{})
	defer stream.Close()
	for item, err := range stream.All() {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(item.Block, " ")
		if n := readstream.Block(item.Buffer.Bytes()[0]); n < 4 {
			todo = append(todo, 2*n, 2*n+1)
			stream.Resume()
		}
	}
	// Output: 1 2 3 4 5 6 7
}
