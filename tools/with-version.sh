#!/bin/bash
# Run a command against one of the supported versions of PostgreSQL, and its partner Redis.
#
# Usage: with-version.sh POSTGRESQL_VERSION COMMAND...
# Programs from conda-forge are kept in MATRIX_CACHE, by default ~/.cache/bloomredis/conda.
set -euo pipefail

# 15 is Debian's own, with Debian's Redis 7.0 and hiredis 0.14.
declare -A redis_for=(
	[14]=redis-server=6.2
	[16]=valkey-server=9
	[17]=redis-server=7.4
	[18]=redis-server=8
)
conda_programs=$(dirname "$0")/conda-programs.sh

version=${1:?usage: with-version.sh POSTGRESQL_VERSION COMMAND...}
shift

if [ "$version" = 15 ]; then
	postgres=/usr/lib/postgresql/15/bin redis=/usr/bin
else
	redis=$("$conda_programs" "${redis_for[$version]:?is not among the versions 14 to 18}")
	postgres=$("$conda_programs" "postgresql=$version" libhiredis=1 libidn11 xxhash)
	# conda-forge's PostgreSQL is configured for this compiler and these C library headers.
	PATH=$PATH:$("$conda_programs" gcc_linux-64=16 sysroot_linux-64=2.17)
fi

export PG_CONFIG=$postgres/pg_config REDIS_SERVER=$redis/redis-server
exec "$@"
