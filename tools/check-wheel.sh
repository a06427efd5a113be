#!/bin/sh
# Builds the wheel and checks it outside the checkout: its files, the edge install, then the full install.
set -eu
MAX_EDGE_MB=300
root=$PWD
uv="$root/.venv/bin/uv"
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT

fail() {
    echo "$1" >&2
    exit 1
}

"$uv" build --quiet --out-dir "$temporary_directory"
"$uv" venv --quiet --python .venv/bin/python "$temporary_directory/venv"
cd "$temporary_directory"

"$uv" pip install --quiet --python venv/bin/python --group "$root/pyproject.toml:edge"
"$uv" pip install --quiet --python venv/bin/python --no-deps ./*.whl
# Data files too: bundles, demo calls, redaction tables and the dashboard's static files.
git -C "$root" ls-files erc_stream services/erc_services | sed 's|^services/||' | while read -r path; do
    test -f venv/lib/python*/site-packages/"$path" || fail "the wheel lacks $path"
done
edge_mb=$(($(du -sk venv | cut -f1) * 1024 / 1000000))
[ "$edge_mb" -lt "$MAX_EDGE_MB" ] || fail "the edge install takes $edge_mb MB, expected under $MAX_EDGE_MB MB"
venv/bin/erc-stream models >/dev/null
echo "The edge install takes $edge_mb MB."

"$uv" pip install --quiet --python venv/bin/python ./*.whl
venv/bin/erc-stream demo --json --speed 100 >events.jsonl
grep -q '^{"type":"cause".*"emotion":"anger"' events.jsonl || fail "the demo found no cause of anger"
echo "The wheel installs, and its demo runs."
