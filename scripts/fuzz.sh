#!/bin/sh
# Runs every fuzz target in and below some folders on a number of inputs, a package on each processor.
set -eu
usage='usage: scripts/fuzz.sh INPUTS FOLDER...'
inputs=${1:?$usage}
: "${2:?$usage}"
shift

if [ "$1" != --package ]; then
	files=$(grep -rl --include='*_test.go' '^func Fuzz' "$@") || {
		echo "found no fuzz targets in $*" >&2
		exit 1
	}
	echo "$files" | xargs realpath | xargs dirname | sort -u | xargs -P "$(nproc)" -n 1 "$0" "$inputs" --package
	exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Go fuzzes one target at a time, and would link the package's tests again for each. Its -fuzz
# would also compile every dependency anew to count its branches; this counts only ours.
CGO_ENABLED=0 go test -c -vet=off -ldflags=-w -gcflags=neso/...=-d=libfuzzer -gcflags=neso/internal/pb/...= -o "$scratch/tests" "$2"
package=$(go list "$2")
corpus="$(go env GOCACHE)/fuzz/$package"
cd "$2"
# A target that writes a file for each input would spend most of its time waiting for a disk.
if [ -w /dev/shm ]; then
	export TMPDIR=/dev/shm
fi
status=0
for target in $("$scratch/tests" -test.list '^Fuzz'); do
	if "$scratch/tests" -test.run '^$' -test.fuzz "^$target\$" -test.fuzztime "${inputs}x" -test.parallel 1 \
		-test.fuzzminimizetime 100x -test.fuzzcachedir "$corpus" >"$scratch/log" 2>&1 &&
		! grep -q 'not built with coverage' "$scratch/log"; then
		echo "ok   $package $target"
	else
		cat "$scratch/log"
		echo "FAIL $package $target"
		status=1
	fi
done
exit $status
