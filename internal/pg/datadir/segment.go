package datadir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// A server has one small segment of System V shared memory. Its key is the
// data directory's inode number, or the next that no stranger uses. Keys and ids
// are reused, so the segment's header names the directory:
//
//	0      4    ...  24           ...  40      48     56
//	magic  pid       DSM control       device  inode
//
// From PostgreSQL 19 on, device and inode come 8 bytes sooner.
//
// A server does not start while any process is attached to such a segment. If
// none is, it removes the segment and the dynamic shared memory (DSM) it names.
const (
	segmentMagic = 679834894
	dsmOffset    = 24

	deviceOffset15, deviceOffset19 = 40, 32
	identitySize                   = 16 // device and inode, which end the header
	shortestHeader                 = deviceOffset19 + identitySize
)

// deviceOffset is where the directory's own server looks for its name.
func (d *Dir) deviceOffset() int {
	if d.Control.Version >= 19 {
		return deviceOffset19
	}
	return deviceOffset15
}

// segment is the directory's segment, with this process attached. It is nil
// where the system has none to give, which leaves the lock's other parts.
type segment struct {
	key    uint64
	id     int
	header []byte
}

// holdSegment attaches to the segment that a crash has left, or to a new one.
func (d *Dir) holdSegment() (*segment, error) {
	const keys = 100
	_, inode := d.identity()
	for key := inode; key < inode+keys; key++ {
		id, err := unix.SysvShmGet(int(int32(key)), d.deviceOffset()+identitySize, unix.IPC_CREAT|unix.IPC_EXCL|0o600)
		if err == nil {
			return d.initSegment(key, id), nil
		} else if !errors.Is(err, unix.EEXIST) {
			break
		}
		if id, err = unix.SysvShmGet(int(int32(key)), d.deviceOffset()+identitySize, 0); err != nil {
			continue
		}
		header, others := d.attach(id)
		if header == nil {
			continue
		} else if others > 0 {
			unix.SysvShmDetach(header)
			return nil, fmt.Errorf("a server is %w in %s (%d attached to shared memory segment %d); stop it first", ErrRunning, d.Path, others, id)
		}
		return &segment{key, id, header}, nil
	}
	return nil, nil
}

func (d *Dir) initSegment(key uint64, id int) *segment {
	header, err := unix.SysvShmAttach(id, 0, 0)
	if err != nil {
		unix.SysvShmCtl(id, unix.IPC_RMID, nil)
		return nil
	}
	device, inode := d.identity()
	binary.NativeEndian.PutUint32(header, segmentMagic)
	binary.NativeEndian.PutUint64(header[d.deviceOffset():], device)
	binary.NativeEndian.PutUint64(header[d.deviceOffset()+8:], inode)
	// A server passes over a segment that it may not read.
	var desc unix.SysvShmDesc
	if _, err := unix.SysvShmCtl(id, unix.IPC_STAT, &desc); err == nil && os.Geteuid() == 0 {
		uid, gid := d.Owner()
		desc.Perm.Uid, desc.Perm.Gid = uint32(uid), uint32(gid)
		unix.SysvShmCtl(id, unix.IPC_SET, &desc)
	}
	return &segment{key, id, header}
}

func (d *Dir) identity() (device, inode uint64) {
	stat := d.info.Sys().(*syscall.Stat_t)
	return uint64(stat.Dev), stat.Ino
}

// attach returns the header of a segment if it is this directory's, and how many
// processes were attached before. They count too if it cannot be read.
func (d *Dir) attach(id int) (header []byte, others int) {
	var desc unix.SysvShmDesc
	if _, err := unix.SysvShmCtl(id, unix.IPC_STAT, &desc); err != nil || desc.Segsz < shortestHeader {
		return nil, 0
	}
	header, err := unix.SysvShmAttach(id, 0, unix.SHM_RDONLY)
	if err != nil {
		return nil, int(desc.Nattch)
	}
	device, inode := d.identity()
	order := binary.NativeEndian
	// Either layout counts: a server of another version may have lost its files to this one's.
	namesUs := func(at int) bool {
		return len(header) >= at+identitySize && order.Uint32(header[at:]) == uint32(device) && order.Uint64(header[at+8:]) == inode
	}
	if order.Uint32(header) != segmentMagic || !namesUs(deviceOffset15) && !namesUs(deviceOffset19) {
		unix.SysvShmDetach(header)
		return nil, 0
	}
	return header, int(desc.Nattch)
}

// attached counts the processes that use a segment, if it may be this directory's.
func (d *Dir) attached(id int) int {
	var desc unix.SysvShmDesc
	if _, err := unix.SysvShmCtl(id, unix.IPC_STAT, &desc); err != nil || desc.Nattch == 0 {
		return 0 // attaching would for an instant keep a server from starting
	}
	header, others := d.attach(id)
	if header != nil {
		unix.SysvShmDetach(header)
	}
	return others
}

// String returns the segment's line in postmaster.pid.
func (s *segment) String() string {
	if s == nil {
		return ""
	}
	return fmt.Sprintf("%9d %9d", s.key, s.id)
}

// release removes the segment, unless the next server needs it to find what the
// last one leaked.
func (s *segment) release() {
	if s == nil {
		return
	}
	if binary.NativeEndian.Uint32(s.header[dsmOffset:]) == 0 {
		unix.SysvShmCtl(s.id, unix.IPC_RMID, nil)
	}
	unix.SysvShmDetach(s.header)
}
