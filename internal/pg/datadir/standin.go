package datadir

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// A standIn is a child process that Debian's tools take for a running server.
//
// pg_ctlcluster deletes postmaster.pid unless it holds a positive id, of a process
// with the word "postgres" in its command line. Such an id gets the signals of
// pg_ctl stop and reload, so it cannot be this process's own.
type standIn struct {
	*exec.Cmd
	life *os.File // the end of its standard input, which closes when we die
}

// pidWidth leaves room to write any id over another.
const pidWidth = 11

// standInScript waits for our death and then writes our id over its own, since
// an orphan that nobody reaps would count as alive for ever. It writes through a
// descriptor, so never to another program's file.
const standInScript = `trap '' HUP INT QUIT TERM USR1 USR2; echo; read -r _; printf %s "$1" >&3`

// startStandIn returns nil if the directory needs none, or if none can be started.
// In that case pg_ctlcluster would end our run, but still start no server.
func (d *Dir) startStandIn(pidFile *os.File) *standIn {
	if !d.mayBeDebians() {
		return nil
	}
	input, life, err := os.Pipe()
	if err != nil {
		return nil
	}
	defer input.Close()
	cmd := exec.Command("/bin/sh", "-c", standInScript, "sh", pidLine(-os.Getpid(), pidWidth))
	cmd.Args[0] = "pgahead: keeping postgres out"
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.ExtraFiles = "/", []string{}, input, []*os.File{pidFile}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // to outlive a kill of our group
	if uid, gid := d.Owner(); os.Geteuid() == 0 && uid != 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	ready, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		life.Close()
		return nil
	}
	s := &standIn{cmd, life}
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		s.end()
		return nil
	}
	return s
}

func (s *standIn) end() {
	if s != nil {
		s.Process.Kill()
		s.Wait()
		s.life.Close()
	}
}

var dataDirectorySetting = lazyre.New(`(?m)^\s*data_directory\s*=?\s*'([^']+)'`)

// mayBeDebians reports whether pg_ctlcluster may know the directory. Debian keeps
// the configuration elsewhere, but a restored backup may have brought its own.
func (d *Dir) mayBeDebians() bool {
	if _, err := os.Stat("/usr/bin/pg_ctlcluster"); err != nil || runtime.GOOS != "linux" {
		return false
	}
	if !d.Has("postgresql.conf") {
		return true
	}
	root := cmp.Or(os.Getenv("PG_CLUSTER_CONF_ROOT"), "/etc/postgresql")
	files, _ := filepath.Glob(filepath.Join(root, "*", "*", "postgresql.conf"))
	for _, file := range files {
		text, _ := readSmall(file)
		for _, match := range dataDirectorySetting.FindAllSubmatch(text, -1) {
			if info, err := os.Stat(string(match[1])); err == nil && os.SameFile(info, d.info) {
				return true
			}
		}
	}
	return false
}
