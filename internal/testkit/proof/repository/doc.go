// Package repository tests, through the command line, the commands that start from
// a backup repository. Real backup tools make the repositories, and the reference is
// the tool's own restore followed by the server's recovery.
package repository
