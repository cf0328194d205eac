package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// becameOwner is set by becomeOwner, and explains why root may be denied a file.
var becameOwner string

// becomeOwner makes a process of root's that of path's owner, for good: all
// ids, the groups and HOME. It does nothing for another user's process, or if
// path does not exist. Errors count as refusals.
func becomeOwner(path string) error {
	uid, gid, ok := ownerOf(path)
	if !ok || uid == 0 || os.Geteuid() != 0 {
		return nil
	}
	abs, err := filepath.Abs(path)
	if err != nil {
		return refused(err)
	}
	id := identityOf(uid, gid)
	if err := id.assume(); err != nil {
		return refused(fmt.Errorf("cannot become %s, who owns %s: %w; run pgahead as that user", id.name, path, err))
	}
	becameOwner = fmt.Sprintf("Started as root, pgahead works as %s, who owns %s: give that user access", id.name, abs)
	if _, err := os.Stat(abs); errors.Is(err, fs.ErrPermission) {
		return refused(fmt.Errorf("pgahead works as %s, who owns %s but may not enter a directory above it; move it or grant that", id.name, abs))
	}
	return nil
}

func ownerOf(path string) (uid, gid int, ok bool) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, 0, false
	}
	stat := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid), int(stat.Gid), true
}

type identity struct {
	uid, gid   int
	groups     []int
	name, home string
}

// identityOf looks a user up. One without an account, as is common on a volume
// from a container, gets the file's group, or their own number in place of root's.
func identityOf(uid, fileGID int) identity {
	id := identity{uid: uid, gid: fileGID, name: strconv.Itoa(uid), home: "/"}
	if fileGID == 0 {
		id.gid = uid
	}
	account, err := user.LookupId(id.name)
	if err != nil {
		return id
	}
	id.name, id.home = account.Username, account.HomeDir
	if gid, err := strconv.Atoi(account.Gid); err == nil {
		id.gid = gid
	}
	groups, _ := account.GroupIds()
	for _, group := range groups {
		if gid, err := strconv.Atoi(group); err == nil {
			id.groups = append(id.groups, gid)
		}
	}
	return id
}

// assume sets the real, effective and saved ids of every thread.
func (id identity) assume() error {
	if err := syscall.Setgroups(id.groups); err != nil {
		return err
	}
	if err := syscall.Setgid(id.gid); err != nil {
		return err
	}
	if err := syscall.Setuid(id.uid); err != nil {
		return err
	}
	return errors.Join(os.Setenv("HOME", id.home), os.Setenv("USER", id.name), os.Setenv("LOGNAME", id.name))
}
