#!/bin/sh
# Usage: system-packages.sh COMMAND_OR_LIBRARY:DEBIAN_PACKAGE ...
# Installs each package whose command or shared library is missing.
set -eu
PATH="$PATH:/sbin:/usr/sbin"
for directory in /usr/lib/postgresql/*/bin; do PATH="$PATH:$directory"; done

missing=""
for pair in "$@"; do
    name=${pair%%:*}
    command -v "$name" >/dev/null || ldconfig -p 2>/dev/null | grep -qF "$name" || missing="$missing ${pair#*:}"
done
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "The tests require your system's equivalent of these Debian packages:$missing" >&2
    exit 0
fi
echo "Installing:$missing"
sudo=""
[ "$(id -u)" = 0 ] || sudo=sudo
$sudo apt-get update -qq
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing >/dev/null
