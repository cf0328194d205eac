package walsource

import (
	"slices"
	"strconv"
	"strings"
)

// script is a restore_command. It is terse because the server limits its length.
//
//	a  the archive   n  the name asked for   f  its files, then the one chosen   x  the status for a failure
//	p  the result    h  its subfolder        w  those that are whole             z  the segment size
//	e  fails         o  prints integers: their size, offset, and total size if there are several
type script struct {
	path   string
	inner  string // leads from path to pgBackRest's folder for the cluster
	barman bool
	vacant bool // the archive is empty already

	handedOver bool
	withheld   []string // names that it takes for absent

	// What it can read. It fails on a file that it finds and cannot read.
	subfolders, hashes, partials bool
	programs                     []string

	usualSuffix string // is tried before a large archive is listed
	wary        bool   // it makes sure of an absence
	checksums   bool   // it checks the hashes in names
}

func (s script) String() string {
	return s.start() + s.find() + s.decompress() + s.checkHash() + s.checkSegment()
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// literal keeps text from the shell, and from the server's placeholders.
func literal(text string) string {
	return "'" + strings.NewReplacer("'", `'\''`, "%", "%%").Replace(text) + "'"
}

// start enters the archive. A status above 125 stops the server, where 1 would end recovery.
func (s script) start() string {
	gone := "$x"
	if s.handedOver {
		gone = "1"
	}
	return "a=" + literal(s.path) + when(s.inner != "", "/"+literal(strings.TrimPrefix(s.inner, "/"))) +
		`;p=%p;n=%f;x=126;` + when(len(s.withheld) > 0, "case $n in "+strings.Join(s.withheld, "|")+")exit 1;esac;") + `[ -f standby.signal ]&&x=1;e(){ echo "$a/$f: ${1-damaged}">&2;exit $x;};` +
		`o(){ od -An -td$1 -j$2 -N${3-$1};};cd "$a"||exit ` + gone + ";"
}

// notWAL matches each of sidecarWords and temporaryWords, and nothing in the name of a file of WAL.
const notWAL = "ck|md|s[hiu]|mp|on|ok|dy"

// find picks a file as finder does.
func (s script) find() string {
	subfolder, usual, all := "", "ls $n||"+when(s.usualSuffix != "", "ls $n"+s.usualSuffix+"||"), "$n*"
	switch {
	case s.barman:
		subfolder, usual, all = "h=wals/${n%%????????};", "ls $h/$n||", "$h/$n* [wis]*/$n*"
	case s.subfolders:
		subfolder, all = "h=${n%%????????};", "$h/$n* $n*"
	}
	// An unmounted archive leaves an empty directory.
	doubts := when(s.wary && !s.handedOver && !s.vacant, "ls -f|grep -q ...||e empty;") +
		when(s.wary && subfolder != "", "[ -r $h/. -o ! -e $h ]||e unreadable;")
	absent := "exit;"
	if doubts != "" {
		absent = "{ " + doubts + "exit 1;};"
	}
	return subfolder + `f=$(exec 2>&-;` + usual + `ls -dt ` + all + `|grep -Ev '` + notWAL + `')||` + absent +
		`w=$(echo "$f"|grep -E $n'` + when(s.hashes, "(-.{40})?") + `(.[gx]z|.lz4|.zstd?|.bz2)?$')||` +
		when(s.partials, `! echo "$f"|grep -qv ial||`) + `e unknown;set -- $w $f;f=$1;`
}

// decompress returns to the data directory, and goes by the file's first byte. A partial file may end early.
func (s script) decompress() string {
	const back = `exec<$f;cd "$OLDPWD";`
	var cases string
	for _, c := range folderCodecs {
		for _, magic := range c.Magics() {
			cases += when(slices.Contains(s.programs, c.Program), strconv.Itoa(int(int8(magic[0])))+")z="+c.Program+`\ -d;;`)
		}
	}
	if cases == "" {
		return `[ -r $f ]||e;` + back + `cat>$p||e;`
	}
	return `z=$(o<$f 1 0)||e;` + back + `case $((z)) in ` + cases + `*)z=cat;esac;$z>$p||` +
		when(s.partials, `[ $? -lt 126 -a ! "$w" ]||`) + "e;"
}

// checkHash fails if the name of any whole file gives another checksum.
func (s script) checkHash() string {
	return when(s.hashes && s.checksums, `for v in $w;do case $v in *-*)sha1sum<$p|grep -q $(echo ${v#*-}|cut -c-40)||e;esac;done;`)
}

// checkSegment holds a segment to the size in its header, since a wrong size
// kills a standby. A history file must have an entry.
func (s script) checkSegment() string {
	return `[ ${#n} = 16 ]&&{ grep -q / $p||e;exit;};z=$(($(o<$p 4 32)+0));` +
		when(s.partials, `[ "$w" ]||{ `+padPartial+yieldToLocal+`};`) + `[ $z != 0 -a $(wc -c<$p) = $z ]||e`
}

// padPartial takes a file that was never begun for absent, and fills up another.
const padPartial = `[ $z != 0 ]||exit;[ $((z<<44)) = 0 ]||e;:|dd of=$p bs=1 seek=$z 2>/dev/null;`

// yieldToLocal withholds a partial segment unless it holds more than the copy in
// pg_wal, which the server then reads. The two agree up to where one ends in
// zeros or in a recycled file's bytes. The copy in pg_wal is the longer if the
// partial one has only zeros from there, or if its own next page or record header
// gives a position less than a segment away, which a recycled one cannot.
const yieldToLocal = `l=pg_wal/$n;set -- $(cmp -l $p $l 2>&-|head -1);[ ! $1 ]&&exit;` +
	`[ $(tail -c+$1 $p|tr -d \\0|wc -c) != 0 ]||exit;` +
	`i=$(($1-1&-8));for v in $(o<$l 8 $i 16);do [ $((i&&!(($(o<$p 8 8)+i+8-v)/z))) = 0 ]||exit;done;`
