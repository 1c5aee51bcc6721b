#!/bin/sh
# Puts what the models in a repository need into NESO_RUNTIME_DIR and NESO_SNAPSHOT_DIR.
set -eu
repository=$1
if [ -z "$(ls "$repository")" ]; then
	echo "bake: there are no models; name their folder with --build-context models=DIR" >&2
	exit 1
fi

# Only a load tells which runtimes, requirements and Python snapshots a model needs.
log=$(mktemp)
neso serve --model-repository="$repository" --host=127.0.0.1 \
	--http-port=0 --allow-grpc=false --allow-metrics=false 2>"$log" &
server=$!
tail --lines=+1 --follow --pid="$server" "$log" &
while kill -0 "$server" 2>/dev/null; do
	if grep -q 'msg=serving ' "$log"; then
		kill "$server"
		break
	fi
	sleep 0.2
done
status=0
wait "$server" || status=$?
wait
rm "$log"
[ "$status" = 0 ] || exit "$status"

neso snapshot build --model-repository="$repository"
