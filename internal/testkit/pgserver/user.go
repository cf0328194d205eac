package pgserver

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// serverUser returns the ids that servers run under, or nil if they are ours.
var serverUser = sync.OnceValues(func() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	for _, name := range []string{"postgres", "nobody"} {
		if u, err := user.Lookup(name); err == nil {
			uid, _ := strconv.Atoi(u.Uid)
			gid, _ := strconv.Atoi(u.Gid)
			return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, nil
		}
	}
	return nil, errors.New(`PostgreSQL does not run as root, and there is no user "postgres" or "nobody" to run it as; create one, or run as an ordinary user`)
})

// Command is like [exec.CommandContext], but the program runs as the server's
// user, in the root directory, with English messages and without the PG*
// variables that could point it at somebody's real server.
func Command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir = "/"
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "PG") && !strings.HasPrefix(v, "PGAHEAD_")
	})
	cmd.Env = append(cmd.Env, "LC_ALL=C")
	credential, err := serverUser()
	if err != nil {
		cmd.Err = err
	}
	if credential != nil {
		cmd.Env = append(cmd.Env, "HOME=/nonexistent")
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: credential}
	return cmd
}

// Give makes the server's user the owner of path and everything below it. It
// follows no symbolic link, and does nothing unless this process is root.
func Give(path string) error {
	if credential, err := serverUser(); credential == nil {
		return err
	}
	return filepath.WalkDir(path, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return giveOne(path)
	})
}

func giveOne(path string) error {
	credential, err := serverUser()
	if credential == nil {
		return err
	}
	return os.Lchown(path, int(credential.Uid), int(credential.Gid))
}

// MkdirTemp is like [os.MkdirTemp], but the server's user owns the result.
func MkdirTemp(dir, pattern string) (string, error) {
	path, err := os.MkdirTemp(dir, pattern)
	if err != nil {
		return "", err
	}
	if err := giveOne(path); err != nil {
		return "", errors.Join(err, os.Remove(path))
	}
	return filepath.Abs(path)
}

// Mkdir makes a private directory that the server's user owns.
func Mkdir(path string) error {
	if err := os.Mkdir(path, 0o700); err != nil {
		return err
	}
	return giveOne(path)
}
