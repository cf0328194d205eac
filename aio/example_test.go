package aio_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/pgahead/pgahead/aio"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Write a file, then read from it into two buffers with one operation.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)

	engine, err := aio.New(aio.Config{})
	check(err)
	defer engine.Close()
	file, err := engine.Open(filepath.Join(dir, "data"), os.O_RDWR|os.O_CREATE, 0o600)
	check(err)
	defer file.Close()
	_, err = file.WriteAt(ctx, []byte("one two three"), 0)
	check(err)
	check(file.Sync(ctx))

	first, second := make([]byte, 4), make([]byte, 5)
	op := &aio.Op{Kind: aio.Read, File: file, Offset: 4, Buffers: [][]byte{first, second}}
	engine.Submit(ctx, op)
	// The buffers are the engine's until Wait returns.
	n, err := op.Wait()
	check(err)
	fmt.Printf("%d bytes: %q %q\n", n, first, second)
	// Output: 9 bytes: "two " "three"
}

// Write a file with four operations in flight, each from its own part of an arena.
func ExampleQueue() {
	const depth, size, chunks = 4, 64 << 10, 10
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)

	engine, err := aio.New(aio.Config{})
	check(err)
	defer engine.Close()
	file, err := engine.Open(filepath.Join(dir, "data"), os.O_WRONLY|os.O_CREATE, 0o600)
	check(err)
	defer file.Close()
	arena, err := aio.NewArena(depth * size)
	check(err)
	defer arena.Close()

	queue := aio.NewQueue[struct{}](engine, depth)
	for chunk := range chunks {
		if queue.Full() {
			_, _, err := queue.Wait()
			check(err)
		}
		entry := queue.Next()
		buffer := arena.Bytes()[entry.Index*size:][:size]
		buffer[0] = byte(chunk)
		entry.Kind, entry.File, entry.Offset = aio.Write, file, int64(chunk*size)
		entry.Buffers = append(entry.Buffers[:0], buffer)
		queue.Submit(ctx)
	}
	check(queue.Drain())
	fmt.Println(engine.Stats().BytesWritten>>10, "kB written")
	// Output: 640 kB written
}
