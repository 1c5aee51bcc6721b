#!/bin/sh
# Runs every fuzz target on the given number of inputs, a package on each processor.
set -eu
inputs=${1:?usage: scripts/fuzz.sh INPUTS [DIRECTORY]}

if [ $# -eq 1 ]; then
	grep -rl --include='*_test.go' '^func Fuzz' . | xargs dirname | sort -u |
		xargs -P "$(nproc)" -n 1 "$0" "$inputs"
	exit
fi

# Go fuzzes one target at a time, and would link the package's tests again for each.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
go test -c -fuzz . -o "$scratch/tests" "$2"
corpus="$(go env GOCACHE)/fuzz/$(go list "$2")"
cd "$2"
for target in $("$scratch/tests" -test.list '^Fuzz'); do
	if ! "$scratch/tests" -test.run '^$' -test.fuzz "^$target\$" -test.fuzztime "${inputs}x" -test.parallel 1 \
		-test.fuzzminimizetime 100x -test.fuzzcachedir "$corpus" >"$scratch/log" 2>&1; then
		cat "$scratch/log"
		echo "FAIL $2 $target"
		exit 1
	fi
	echo "ok   $2 $target"
done
