package disk

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"
)

// MeasureWithFio is Measure for a Direct load, which fio then repeats on the same
// file. It reads into the very same pages, or into huge pages of its own.
func (f *File) MeasureWithFio(ctx context.Context, l Load, lead, window time.Duration) (ours Result, fioBytesPerSecond float64, err error) {
	if err := l.check(); err != nil {
		return Result{}, 0, err
	}
	if l.Cache != Direct || l.Driver == Advice {
		return Result{}, 0, errors.New("fio is compared on direct reads only")
	}
	place := f.memory.place(l)
	if ours, err = f.measureAt(ctx, l, place, lead, window); err == nil {
		fioBytesPerSecond, err = f.runFio(ctx, l, place, lead, window)
	}
	return ours, fioBytesPerSecond, err
}

func (f *File) runFio(ctx context.Context, l Load, place int, lead, window time.Duration) (bytesPerSecond float64, err error) {
	pattern := map[Order]string{Forward: "read", Backward: fmt.Sprintf("read:-%d", 2*l.Size), Random: "randread"}[l.Order]
	cmd := exec.CommandContext(ctx, "fio", "--name=peer", "--output-format=json", "--readonly", "--thread", "--direct=1",
		"--filename=/dev/fd/3", fmt.Sprint("--size=", f.size), "--rw="+pattern, fmt.Sprint("--bs=", l.Size), "--randrepeat=0",
		"--time_based", fmt.Sprintf("--ramp_time=%dus", lead.Microseconds()), fmt.Sprintf("--runtime=%dus", window.Microseconds()))
	cmd.ExtraFiles = []*os.File{f.buffered} // the file has no name
	if l.Driver == Async {
		cmd.Args = append(cmd.Args, "--ioengine=io_uring", fmt.Sprint("--iodepth=", l.Depth))
	}
	if f.memory.shared != nil {
		// fio adds the alignment to the start of its mapping.
		cmd.Args = append(cmd.Args, "--iomem=mmapshared:/dev/fd/4", fmt.Sprint("--iomem_align=", place))
		cmd.ExtraFiles = append(cmd.ExtraFiles, f.memory.shared)
	} else if f.memory.huge {
		cmd.Args, cmd.Env = append(cmd.Args, "--iomem_align=2m"), append(os.Environ(), "GLIBC_TUNABLES=glibc.malloc.hugetlb=1")
	}
	var complaint bytes.Buffer
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return 0, fmt.Errorf("fio: %w: %s", errors.Join(ctx.Err(), err), bytes.TrimSpace(complaint.Bytes()))
	}
	var result struct {
		Jobs []struct {
			Read struct {
				BytesPerSecond float64 `json:"bw_bytes"`
			}
		}
	}
	// Notes may come before the JSON.
	if err := json.Unmarshal(out[max(bytes.IndexByte(out, '{'), 0):], &result); err != nil || len(result.Jobs) != 1 {
		return 0, fmt.Errorf("fio printed no result: %.200q", out)
	}
	return result.Jobs[0].Read.BytesPerSecond, nil
}
