package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

func minio() error {
	if err := conda("tools/minio", "minio-server")(); err != nil {
		return err
	}
	return wrap("minio", filepath.Join(pgserver.InstallRoot(), "tools/minio/bin/minio"))
}

func sidPgBackRest() error {
	root, err := unpack([]string{"pgbackrest"}, nil, "usr/bin/pgbackrest")
	if err != nil {
		return err
	}
	return wrap("pgbackrest", filepath.Join(root, "usr/bin/pgbackrest"))
}

func sidPostgres() error {
	m := strconv.Itoa(latestMajor)
	prefix := "usr/lib/postgresql/" + m
	root, err := unpack([]string{"postgresql-" + m, "postgresql-client-" + m}, []string{"postgresql-server-dev-" + m}, prefix+"/bin/*")
	if err != nil {
		return err
	}
	return os.Symlink(filepath.Join(root, prefix), filepath.Join(pgserver.InstallRoot(), m))
}

// sidBarman runs Debian's Barman on conda-forge's Python, since the system's may be too old for it.
func sidBarman() error {
	python := make(chan error, 1)
	go func() {
		python <- conda("tools/python", "python=3.12", "psycopg2", "python-dateutil", "setuptools",
			"boto3", "python-snappy", "cramjam", "zstandard", "lz4")()
	}()
	root, err := unpack(nil, []string{"python3-barman", "barman", "barman-cli", "barman-cli-cloud"}, "")
	if err := cmp.Or(err, <-python); err != nil {
		return err
	}
	scripts, err := filepath.Glob(filepath.Join(root, "usr/bin/barman*"))
	if err != nil {
		return err
	}
	// Last comes "barman" itself, which shows that all are there.
	for _, script := range slices.Backward(scripts) {
		err := wrap(filepath.Base(script), "env", "PYTHONPATH="+filepath.Join(root, "usr/lib/python3/dist-packages"),
			filepath.Join(pgserver.InstallRoot(), "tools/python/bin/python3"), script)
		if err != nil {
			return err
		}
	}
	// The server's user cannot write bytecode here, and would compile Barman on every run.
	return run(filepath.Join(pgserver.InstallRoot(), "tools/python/bin/python3"), "-m", "compileall", "-q", filepath.Join(root, "usr/lib/python3/dist-packages/barman"))
}

// wrap makes a script in the tool directory that runs command.
func wrap(name string, command ...string) error {
	if err := os.MkdirAll(pgserver.ToolDir(), 0o755); err != nil {
		return err
	}
	var quoted []string
	for _, word := range command {
		quoted = append(quoted, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
	}
	script := fmt.Sprintf("#!/bin/sh\nexec %s \"$@\"\n", strings.Join(quoted, " "))
	return os.WriteFile(filepath.Join(pgserver.ToolDir(), name), []byte(script), 0o755)
}
