// Package runbook holds only tests. They run the commands of the README and of
// docs/runbook as they are written, and compare what the pages say is printed.
package runbook
