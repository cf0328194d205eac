package restore

import (
	"fmt"
	"os"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// A backup is restored beside its primary, whose tablespaces must stay untouched.
// One of them is in the backup's map, and the WAL creates the other.
func TestTablespaceMapping(t *testing.T) {
	t.Parallel()
	pg := pgtest.Newest(t)
	primary, archive := archiving(t, pg)
	home, tars := pgtest.Dir(t), pgtest.Dir(t)
	mapped, created := home+"/in the map", home+"/in=the WAL"
	create := func(name, path string) {
		must(t, pgserver.Mkdir(path))
		primary.Exec(fmt.Sprintf("create tablespace %s location '%s'", name, path),
			fmt.Sprintf("create table %s tablespace %[1]s as select generate_series(1, 5000) n", name))
	}
	create("mapped", mapped)
	oid := primary.Value("select oid from pg_tablespace where spcname = 'mapped'")
	primary.Run("pg_basebackup", "-D", tars, "--format=tar", "--wal-method=none", "--checkpoint=fast", "--no-sync")
	churn(primary)
	create("created", created)
	primary.Exec("update mapped set n = -n", "update created set n = -n")
	churn(primary)
	primary.Exec("delete from created where n % 2 = 0")
	finish(primary)

	untar := func(name, dir string) {
		must(t, pgserver.Mkdir(dir))
		if out := pgtest.Capture(t, pgserver.Command(t.Context(), "tar", "-xf", tars+"/"+name+".tar", "-C", dir)); out.Status != 0 {
			t.Fatal(out.Stderr)
		}
	}
	unpack := func() (c *cluster, flags []string) {
		dir := pgtest.Dir(t)
		untar("base", dir+"/data")
		untar(oid, dir+"/mapped")
		must(t, pgserver.Mkdir(dir+"/created"))
		c = pgtest.At(t, pg, dir+"/data")
		c.Configure(from(archive))
		c.WriteFile("recovery.signal", "")
		return c, []string{"--tablespace-mapping", mapped + "=" + dir + "/mapped", "--tablespace-mapping", home + `/in\=the WAL/=` + dir + "/created"}
	}
	untouched := unchanged(t, home)

	plain, flags := unpack()
	says(t, refuses(t, plain, "--promote"), mapped, "--tablespace-mapping")
	if plan := recoverIt(t, plain, append(flags, "--dry-run")...).Plan; len(plan.Paths) != 2 {
		t.Errorf("the plan is %+v", plan)
	}
	says(t, stops(t, plain, flags[:2]...), created, "--tablespace-mapping")
	recoverIt(t, plain, flags...)

	promoted, flags := unpack()
	recoverIt(t, promoted, append(flags, "--promote")...)

	// Killed with the creation still ahead of the server, it must keep that out.
	killed, flags := unpack()
	flags = append(flags, "--memory=1MB", "--max-iops=500")
	if !kill(t, killed, killed.Path("pg_tblspc", oid), 0, flags...) {
		t.Fatal("the run was not cut short")
	}
	if err := killed.Cluster.Open(t.Context()); err == nil {
		t.Error("the server started before the mapped tablespace was created")
	}
	recoverIt(t, killed, flags[:4]...)

	all := []*cluster{plain, promoted, killed}
	for _, c := range all {
		c.Open()
	}
	untouched()

	// Only with the primary gone can the server recover at the old paths.
	must(t, os.RemoveAll(mapped))
	must(t, os.RemoveAll(created))
	must(t, pgserver.Mkdir(created))
	untar(oid, mapped)
	theirs, _ := unpack()
	theirs.Open()
	for _, c := range all {
		opensAs(t, c, theirs)
	}
}
