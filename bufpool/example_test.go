package bufpool_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/bufpool"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "pages")
	content := make([]byte, 2*4096)
	copy(content, "hello")
	check(os.WriteFile(path, content, 0o600))

	engine, err := aio.New(aio.Config{})
	check(err)
	defer engine.Close()
	pool, err := bufpool.New(engine, bufpool.Config{Size: 1 << 20, PageSize: 4096})
	check(err)
	defer pool.Close()
	file, err := pool.Open(path, bufpool.FileOptions{Verify: func(_ bufpool.Block, page []byte) error {
		if page[0] == 0 {
			return errors.New("no header")
		}
		return nil
	}})
	check(err)
	defer file.Close()

	for _, block := range []bufpool.Block{0, 0, 1} {
		buffer, err := file.Get(context.Background(), block)
		if err != nil {
			fmt.Println("block", block, "failed:", errors.Unwrap(err))
			continue
		}
		fmt.Printf("block %d: %s\n", block, buffer.Bytes()[:5])
		buffer.Release()
	}
	fmt.Println(pool.Stats().PagesRead, "pages read")
	// Output:
	// block 0: hello
	// block 0: hello
	// block 1 failed: no header
	// 2 pages read
}
