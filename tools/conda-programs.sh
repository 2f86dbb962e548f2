#!/bin/bash
# Print the bin directory of an environment with these conda-forge packages, making it if need be.
#
# Usage: conda-programs.sh PACKAGE...
# Environments are kept in MATRIX_CACHE, by default ~/.cache/bloomredis/conda.
set -euo pipefail

cache=$(realpath -m "${MATRIX_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/bloomredis/conda}")
prefix=$cache/${1//=/-}
action=create

if ! grep -qsxF "$*" "$prefix/complete"; then
	mkdir -p "$cache"
	exec 9>"$cache/lock"
	flock 9
fi
if ! grep -qsxF "$*" "$prefix/complete"; then
	echo "Installing with micromamba: $*" >&2
	[ -e "$prefix/complete" ] && action=install
	micromamba "$action" --quiet --yes --prefix "$prefix" --override-channels \
		--channel conda-forge "$@" >&2
	echo "$*" >"$prefix/complete"
fi
echo "$prefix/bin"
