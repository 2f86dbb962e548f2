#!/bin/bash
# `make test-matrix`: run the tests against each supported version of PostgreSQL and of Redis.
#
# Usage: matrix.sh [POSTGRESQL_VERSION...]
# Programs from conda-forge are kept in MATRIX_CACHE, by default build/conda.
set -euo pipefail
cd "$(dirname "$0")/.."

# The partner of each PostgreSQL.  15 is Debian's own, with Debian's Redis 7.0 and hiredis 0.14.
declare -A redis_for=(
	[14]=redis-server=6.2
	[16]=valkey-server=9
	[17]=redis-server=7.4
	[18]=redis-server=8
)
cache=$(realpath -m "${MATRIX_CACHE:-build/conda}")

# Print the bin directory of an environment that holds these packages, making it if need be.
conda_programs() {
	local prefix=$cache/${1//=/-}

	if [ ! -e "$prefix/complete" ]; then
		echo "Installing with micromamba: $*" >&2
		micromamba create --quiet --yes --prefix "$prefix" --override-channels \
			--channel conda-forge "$@" >&2 || return
		touch "$prefix/complete"
	fi
	echo "$prefix/bin"
}

test_with() {
	local compiler postgres redis

	if [ "$1" = 15 ]; then
		tools/install-packages.sh postgresql-15 postgresql-server-dev-15 redis-server || return
		compiler=/usr/bin postgres=/usr/lib/postgresql/15/bin redis=/usr/bin
	else
		# conda-forge's PostgreSQL is configured for this compiler and these C library headers.
		compiler=$(conda_programs gcc_linux-64=16 sysroot_linux-64=2.17) &&
			postgres=$(conda_programs "postgresql=$1" libhiredis=1 xxhash) &&
			redis=$(conda_programs "${redis_for[$1]:?is not among the versions 14 to 18}") ||
			return
	fi
	echo "== $("$postgres/pg_config" --version); $("$redis/redis-server" --version | cut -d' ' -f1-3)"
	PATH=$PATH:$compiler PG_CONFIG=$postgres/pg_config REDIS_SERVER=$redis/redis-server \
		WERROR=-Werror make --no-print-directory test
}

if ! command -v micromamba >/dev/null; then
	echo "matrix.sh: micromamba is not on the PATH, and is needed to install from conda-forge" >&2
	exit 1
fi

[ $# -gt 0 ] || set -- 14 15 16 17 18
failed=()
for version; do
	test_with "$version" || failed+=("$version")
done
if [ ${#failed[@]} -gt 0 ]; then
	echo "Failed with PostgreSQL ${failed[*]}" >&2
	exit 1
fi
