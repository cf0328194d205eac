// Package restore holds only tests. They restore real backups through the
// command line, and compare the result with the server's own recovery.
package restore
