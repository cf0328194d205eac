// Package undo tests, through the command line, the commands that take single tables
// and lost rows out of a backup repository. The reference is COPY on the server that
// wrote the WAL, run at the time.
package undo
