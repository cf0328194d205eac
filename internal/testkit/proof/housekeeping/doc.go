// Package housekeeping tests, against a real server, what PostgreSQL does
// around replay that no WAL record describes.
package housekeeping
