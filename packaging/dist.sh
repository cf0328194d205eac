#!/bin/sh
# Builds the release files into dist/. "make dist" runs it.
#
# The version is the commit's tag, or else its time and hash as Go spells them,
# with +dirty for uncommitted changes. Outside git, set VERSION.
set -eu
cd "$(dirname "$0")/.."
GO=${GO:-go}
umask 022
export CGO_ENABLED=0
stage=dist/stage
rm -rf dist
mkdir -p $stage/pgahead

if [ -z "${VERSION:-}" ] && [ -e .git ]; then
	VERSION=$(git describe --tags --exact-match --match 'v[0-9]*' 2>/dev/null ||
		TZ=UTC git log -1 --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=0.0.0-%cd-%h)
	[ -z "$(git status --porcelain)" ] || VERSION=$VERSION+dirty
fi
case ${VERSION:=} in
v[0-9]*.*.* | [0-9]*.*.*) VERSION=${VERSION#v} ;;
*)
	echo "\"$VERSION\" is not a version; build in a git clone, or run: make dist VERSION=1.2.3" >&2
	exit 1
	;;
esac
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export VERSION SOURCE_DATE_EPOCH

$GO run -trimpath ./internal/cli/manual $stage/pgahead "$VERSION"
gzip -9n $stage/pgahead/man/*.1
cp -R LICENSE README.md docs $stage/pgahead
mkdir $stage/pgahead/systemd
cp packaging/*.service $stage/pgahead/systemd

for target in linux/amd64 linux/arm64 darwin/arm64; do
	os=${target%/*} arch=${target#*/}
	GOOS=$os GOARCH=$arch $GO build -trimpath -buildvcs=false -o $stage/pgahead/pgahead \
		-ldflags "-s -w -X github.com/pgahead/pgahead/internal/cli.version=v$VERSION" ./cmd/pgahead
	name=pgahead_${VERSION}_${os}_$arch
	cp -R $stage/pgahead "$stage/$name"
	tar -C $stage --owner=0 --group=0 -czf "dist/$name.tar.gz" "$name"
	if [ "$os" = linux ]; then
		for format in deb rpm; do
			ARCH=$arch $GO tool -modfile=tools/go.mod nfpm package --config packaging/nfpm.yaml --packager $format --target dist/ >/dev/null
		done
	fi
done

rm -r $stage
cd dist
if command -v sha256sum >/dev/null; then sha256sum pgahead*; else shasum -a 256 pgahead*; fi >SHA256SUMS
cat SHA256SUMS
