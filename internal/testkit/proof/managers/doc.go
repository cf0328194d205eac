// Package managers holds only tests. They run pgahead beside the real programs
// that start and stop servers: pg_ctl, Debian's pg_ctlcluster and Patroni.
package managers
