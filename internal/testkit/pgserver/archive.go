package pgserver

import (
	"context"
	"fmt"
	"strings"
)

// ArchiveCommand returns an archive_command that copies WAL into dir. A file
// appears there only when it is whole.
func ArchiveCommand(dir string) string {
	return fmt.Sprintf("cp %%p %[1]s/.%%f && mv %[1]s/.%%f %[1]s/%%f", quotePath(dir))
}

// RestoreCommand returns a restore_command that copies WAL out of dir.
func RestoreCommand(dir string) string { return "cp " + quotePath(dir) + "/%f %p" }

// quotePath protects a path from the server's placeholders and from the shell.
func quotePath(path string) string {
	return "'" + strings.NewReplacer("%", "%%", "'", `'\''`).Replace(path) + "'"
}

// SwitchWAL ends the current segment and waits until it is archived.
func (c *Cluster) SwitchWAL(ctx context.Context) error {
	// Where nothing was written since the last switch, the position is a
	// segment's start, and the byte before it names the segment to wait for.
	name, err := c.Value(ctx, "select pg_walfile_name(pg_switch_wal() - 1)")
	if err != nil {
		return err
	}
	return c.WaitUntil(ctx, fmt.Sprintf(
		"select not exists (select from pg_ls_archive_statusdir() where name like '%%.ready') and (select last_archived_wal >= '%s' from pg_stat_archiver)", name))
}
