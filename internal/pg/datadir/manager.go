package datadir

import "bytes"

// managers lists the files by which a failover manager is known. A file with a
// common name must also hold a text.
var managers = []struct{ name, file, text string }{
	{"Patroni", "patroni.dynamic.json", ""},
	{"pg_auto_failover", "postgresql-auto-failover.conf", ""},
	{"Stolon", "stolon-temp-postgresql.conf", ""},
	{"Stolon", "../keeperstate", "ClusterUID"}, // a keeper holds its cluster in a subdirectory
	{"CloudNativePG", "custom.conf", "cnpg.config_sha256"},
	{"repmgr", "pg_stat/repmgrd_state.txt", ""},
}

// Manager returns the name of the failover manager that owns the directory and
// the file that shows this, or "" twice. A backup carries that file too.
func (d *Dir) Manager() (name, file string) {
	for _, m := range managers {
		if !d.Has(m.file) {
			continue
		}
		// A file that cannot be read may well hold the text.
		if data, err := readSmall(d.Join(m.file)); err != nil || bytes.Contains(data, []byte(m.text)) {
			return m.name, m.file
		}
	}
	return "", ""
}
