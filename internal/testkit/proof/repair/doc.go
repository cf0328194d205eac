// Package repair tests, through the command line, the rebuilding of damaged pages by
// repair and by recover. The reference is the same cluster before it was damaged, or the
// server's own recovery of a backup.
package repair
