// Outside is built as a module of its own. It prints the first byte of some
// pages of a file, which it reads through readstream.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/bufpool"
	"github.com/pgahead/pgahead/readstream"
)

func main() {
	engine, err := aio.New(aio.Config{})
	check(err)
	defer engine.Close()
	pool, err := bufpool.New(engine, bufpool.Config{Size: 1 << 20})
	check(err)
	defer pool.Close()
	file, err := pool.Open(os.Args[1], bufpool.FileOptions{})
	check(err)
	defer file.Close()
	stream := readstream.New(context.Background(), file, readstream.List([]readstream.Block{2, 0, 1, 0}), readstream.Options{})
	defer stream.Close()
	for item, err := range stream.All() {
		check(err)
		fmt.Printf("%c", item.Buffer.Bytes()[0])
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
