#!/bin/sh
# Runs every fuzz target on the given number of inputs. Go fuzzes one target at a time.
set -eu
inputs=${1:?usage: scripts/fuzz.sh INPUTS}

directories=$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.Dir}}{{end}}' ./...)
printf '%s\n' "$directories" | while read -r directory; do
	for target in $(sed -n 's/^func \(Fuzz[[:alnum:]_]*\)(.*/\1/p' "$directory"/*_test.go); do
		echo "$target"
		go test -run '^$' -fuzz "^$target\$" -fuzztime "${inputs}x" -fuzzminimizetime 100x "$directory"
	done
done
