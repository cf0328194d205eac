# The .deb and .rpm packages. dist.sh stages the files and sets the variables.
name: pgahead
version: ${VERSION}
release: 1
arch: ${ARCH}
section: database
priority: optional
maintainer: The pgahead authors
homepage: https://github.com/pgahead/pgahead
license: PostgreSQL
description: |-
  Recover, restore, repair and check PostgreSQL databases
  pgahead reads the backups of pgBackRest, Barman, WAL-G and pg_basebackup, and
  replays the WAL of PostgreSQL 15 to 19 to the same bytes as the server would.
  It also brings back deleted rows and rebuilds damaged pages.
contents:
  - src: dist/stage/pgahead/pgahead
    dst: /usr/bin/pgahead
  - src: dist/stage/pgahead/man/*.1.gz
    dst: /usr/share/man/man1/
  - src: dist/stage/pgahead/systemd/*
    dst: /usr/lib/systemd/system/
  - src: dist/stage/pgahead/completions/pgahead.bash
    dst: /usr/share/bash-completion/completions/pgahead
  - src: dist/stage/pgahead/completions/pgahead.fish
    dst: /usr/share/fish/vendor_completions.d/pgahead.fish
  - src: dist/stage/pgahead/completions/_pgahead
    dst: /usr/share/zsh/vendor-completions/_pgahead
    packager: deb
  - src: dist/stage/pgahead/completions/_pgahead
    dst: /usr/share/zsh/site-functions/_pgahead
    packager: rpm
  - src: dist/stage/pgahead/README.md
    dst: /usr/share/doc/pgahead/README.md
  - src: dist/stage/pgahead/docs
    dst: /usr/share/doc/pgahead/docs
    type: tree
  - src: dist/stage/pgahead/LICENSE
    dst: /usr/share/doc/pgahead/copyright
    packager: deb
  - src: dist/stage/pgahead/LICENSE
    dst: /usr/share/licenses/pgahead/LICENSE
    type: licence
    packager: rpm
