package pgtest

import (
	"fmt"
	"os"

	"github.com/pgahead/pgahead/internal/pg/slru"
	"github.com/pgahead/pgahead/wal"
)

// FileOf returns the path, within the data directory, of a relation's main fork.
// The server must be running.
func (c *Cluster) FileOf(relation string) string {
	c.t.Helper()
	return c.Value("select pg_relation_filepath('" + relation + "')")
}

// ReadFile returns a file of the data directory.
func (c *Cluster) ReadFile(name string) []byte {
	c.t.Helper()
	data, err := os.ReadFile(c.Path(name))
	check(c.t, err)
	return data
}

// Patch overwrites bytes of a file of the data directory, in place.
func (c *Cluster) Patch(name string, offset int64, data []byte) {
	c.t.Helper()
	f, err := os.OpenFile(c.Path(name), os.O_WRONLY, 0)
	check(c.t, err)
	defer f.Close()
	_, err = f.WriteAt(data, offset)
	check(c.t, err)
}

// Flip inverts one byte of a file of the data directory. Flipping it again
// repairs it.
func (c *Cluster) Flip(name string, offset int64) {
	c.t.Helper()
	c.Patch(name, offset, []byte{^c.ReadFile(name)[offset]})
}

// Resize cuts a file of the data directory short, or lengthens it with a hole.
func (c *Cluster) Resize(name string, size int64) {
	c.t.Helper()
	check(c.t, os.Truncate(c.Path(name), size))
}

// Multis returns how the cluster stores multixacts.
func (c *Cluster) Multis() slru.MultiLayout { return slru.MultiLayoutOf(wal.Version(c.Install.Major)) }

// MembersFile returns the path, within the data directory, of a segment of multixact members.
func (c *Cluster) MembersFile(segment int) string {
	return fmt.Sprintf("pg_multixact/members/%0*X", c.Multis().MemberDigits(), segment)
}
