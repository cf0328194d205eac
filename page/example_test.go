package page_test

import (
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/page"
)

// A checksum ties a page's bytes to its place in the fork.
func ExamplePage_Verify() {
	buffer := make([]byte, page.Size) // as read from a relation's file
	p := (*page.Page)(buffer)
	p.Init(0)
	p.SetLSN(0x4E310F60)
	p.SetChecksum(7)

	fmt.Println("LSN", p.LSN(), "as block 7:", p.Verify(7, true))
	fmt.Println("misplaced:", errors.Is(p.Verify(8, true), page.ErrChecksum))
	buffer[5000] ^= 1
	fmt.Println("damaged:", errors.Is(p.Verify(7, true), page.ErrChecksum))
	// Output:
	// LSN 0/4E310F60 as block 7: <nil>
	// misplaced: true
	// damaged: true
}
