#!/bin/bash
# Install the Debian packages that are missing, after saying which.
#
# Usage: install-packages.sh [test] [lint] [sanitize] [deb] [PACKAGE...]
# What the build and the demo need is always included.
set -euo pipefail

wanted=(gcc make libc6-dev libhiredis-dev libidn-dev libssl-dev libxxhash-dev python3-psycopg2 python3-redis)
for name in "$@"; do
	case $name in
		test)
			wanted+=(python3-{pytest,nacl,xxhash,scrapy,django,sqlalchemy,alembic} pgbouncer nutcracker lua5.4 openssl)
			wanted+=(python3-{cffi,pip,venv,wheel} git)
			;;
		bench) wanted+=(python3-{nacl,w3lib,xxhash}) ;;
		lint) wanted+=(clang-format clang-tidy flake8 mypy python3-{typeshed,nacl,xxhash} shellcheck sqlfluff) ;;
		sanitize) wanted+=(clang libclang-rt-dev llvm g++) ;;
		deb) wanted+=(build-essential debhelper fakeroot git postgresql-server-dev-all unzip) ;;
		*) wanted+=("$name") ;;
	esac
done

# A server that the user names, or already has, needs no package.
if [ -z "${REDIS_SERVER:-}" ] && ! command -v redis-server >/dev/null; then
	wanted+=(redis-server)
fi
if [ -z "${PG_CONFIG:-}" ]; then
	[ -x "$(pg_config --bindir 2>/dev/null)/initdb" ] || wanted+=(postgresql)
	[ -f "$(pg_config --includedir-server 2>/dev/null)/postgres.h" ] ||
		wanted+=(postgresql-server-dev-all)
fi

# Debian 12 has these for its own PostgreSQL only.  Elsewhere their tests are skipped.
if [[ " $* " == *" test "* && -z ${PG_CONFIG:-} ]] && grep -qs bookworm /etc/os-release &&
	[[ $(pg_config --version 2>/dev/null || echo "PostgreSQL 15") == "PostgreSQL 15"* ]]; then
	wanted+=(postgresql-15-partman postgresql-15-repack)
fi

installed=$(dpkg-query --show --showformat='${db:Status-Status}=${Package};' "${wanted[@]}" \
	2>/dev/null || true)
missing=()
for package in "${wanted[@]}"; do
	[[ ";$installed" == *";installed=$package;"* ]] || missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0

echo "Installing with apt-get: ${missing[*]}"
echo "No service of theirs is started now; Debian starts the ones it installs at the next boot."

as_root=()
[ "$(id -u)" -eq 0 ] || as_root=(sudo)

# Debian starts a service as it installs it, unless this program forbids that.
policy=/usr/sbin/policy-rc.d
if [ ! -e "$policy" ]; then
	trap '"${as_root[@]}" rm -f "$policy"' EXIT
	printf '#!/bin/sh\nexit 101\n' | "${as_root[@]}" tee "$policy" >/dev/null
	"${as_root[@]}" chmod 755 "$policy"
fi

"${as_root[@]}" apt-get -qq update
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
	install --no-install-recommends "${missing[@]}"
