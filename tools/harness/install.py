"""Build the extension and install it in a temporary copy of PostgreSQL.

PostgreSQL finds its libraries and scripts relative to its own binary, so a copy of its
directories under another root is a complete installation that needs no privileges to change.
"""

import fcntl
import filecmp
import functools
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .process import as_server_account, scratch_directory, server_account

ROOT = Path(__file__).resolve().parents[2]
PG_CONFIG = os.environ.get("PG_CONFIG", "pg_config")
SUPERUSER = "postgres"
NEWEST_VERSION = "18"

# Names the finished installation, so that child programs share it.
INSTALLATION_VARIABLE = "BLOOMREDIS_INSTALLATION"

# Zeros that follow a path in conda's binaries, at the least; its placeholder has 255 characters.
CONDA_PADDING = 128

RELEASE_COMMITS = {"1.0": "24da3c466e2229f71ed2227abca848050108ad63",
                   "1.1": "7c2add7f8a13080e7d739ec6cb369581f1ac30ba"}

BUILD_VARIABLES = ("ASSERTIONS", "COPT", "INSTRUMENT", "WERROR")
BUILD_INPUTS = ("Makefile", "*.control", "sql/bloomredis--?.?.sql", "sql/update/*.sql",
                "src/**/*.[ch]", "src/exports.txt", "test/*/*.[ch]", "test/sanitize/rules.mk")


def run_quietly(command: Sequence[str | Path], directory: Path | None = None) -> str:
    """Return a command's output; show what it printed only if it fails."""
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


@functools.cache
def pg_config(option: str) -> str:
    return run_quietly([PG_CONFIG, f"--{option}"]).strip()


def build_directory() -> Path:
    """Each PostgreSQL and set of flags has its own, so objects are reused but never mixed."""
    flavour = [pg_config("bindir"), pg_config("version"),
               *(os.environ.get(name, "") for name in BUILD_VARIABLES)]
    return ROOT / "build" / hashlib.sha256(repr(flavour).encode()).hexdigest()[:12]


def _make(directory: Path, *arguments: str) -> None:
    """PostgreSQL's programs lead the path because a conda-forge build needs the compiler that lies
    among them (packages gcc_linux-64 and sysroot_linux-64=2.17, with the libraries it links).
    """
    run_quietly(["env", "-u", "MAKEFLAGS", f"PATH={pg_config('bindir')}:{os.environ['PATH']}",
                 "make", "--silent", f"-j{os.cpu_count()}", "PG_CONFIG=pg_config", *arguments],
                directory)


@contextmanager
def _locked(directory: Path) -> Iterator[Path]:
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield directory


def build(*arguments: str) -> Path:
    """Run make on a mirror of the sources and return the mirror."""
    with _locked(build_directory()) as mirror:
        for pattern in BUILD_INPUTS:
            # Files that have not changed stay, since the check of layers may be reading them.
            for copy in mirror.glob(pattern):
                source = ROOT / copy.relative_to(mirror)
                if not source.exists() or not filecmp.cmp(source, copy):
                    copy.unlink()
            for source in ROOT.glob(pattern):
                target = mirror / source.relative_to(ROOT)
                target.parent.mkdir(parents=True, exist_ok=True)
                if not target.exists():
                    shutil.copy2(source, target)
        _make(mirror, *arguments)
    return mirror


def has_history() -> bool:
    """Earlier releases come from git, which a source archive or a shallow clone cannot give."""
    return bool(shutil.which("git")) and subprocess.run(
        ["git", "cat-file", "-e", RELEASE_COMMITS["1.0"]], cwd=ROOT,
        capture_output=True).returncode == 0


def release_files(release: str, directory: Path, *paths: str) -> None:
    """Unpack an earlier release, or those paths of it."""
    archive = subprocess.run(["git", "archive", RELEASE_COMMITS[release], *paths], cwd=ROOT,
                             stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "--extract"], input=archive.stdout, cwd=directory, check=True)


def build_release(release: str, *arguments: str) -> None:
    """Run make on an earlier release, with the flags that compile fastest."""
    with _locked(Path(f"{build_directory()}-{release}")) as sources:
        release_files(release, sources)
        _make(sources, "COPT=-O0 -g0", "WERROR=", "ASSERTIONS=", *arguments)


def _relocated(root: Path, option: str) -> Path:
    return root / pg_config(option).lstrip("/")


def _rewrite_padded_paths(root: Path, binary: Path) -> None:
    """Do for the copy what conda does when it installs a program.

    conda writes each directory's name over a long placeholder and pads it with zeros. That defeats
    PostgreSQL's own relocation, but leaves room for our names. Other builds have no such padding.
    """
    image = binary.read_bytes()
    shared = pg_config("sharedir")
    for path in (pg_config("pkglibdir"), shared, f"{shared}/zoneinfo"):
        padded = os.fsencode(path) + bytes(CONDA_PADDING)
        image = image.replace(padded, os.fsencode(f"{root}{path}").ljust(len(padded), b"\0"))
    binary.write_bytes(image)


def install_into(root: Path, release: str | None = None) -> None:
    """Fill an empty directory with PostgreSQL, the extension or an earlier one, and a cluster."""
    for option in ("bindir", "pkglibdir", "sharedir"):
        shutil.copytree(pg_config(option), _relocated(root, option), symlinks=True,
                        ignore=shutil.ignore_patterns("bitcode", "bloomredis*", "*.a", "man"))
    programs = _relocated(root, "bindir")
    for name in ("postgres", "initdb"):
        _rewrite_padded_paths(root, programs / name)
    (root / "programs").symlink_to(programs)
    if release:
        build_release(release, "install", f"DESTDIR={root}")
    else:
        build("install", f"DESTDIR={root}")
    run_quietly(["chown", "-hR", server_account().pw_name, root])
    run_quietly(["setpriv", *as_server_account(), "--nnp", programs / "initdb", "--no-sync",
                 "--no-locale", "--encoding=UTF8", "--auth=trust", f"--username={SUPERUSER}",
                 "cluster"], root)


@dataclass(frozen=True)
class Installation:
    """What install_into() made."""

    root: Path

    @property
    def programs(self) -> Path:
        return (self.root / "programs").resolve()

    def copy_empty_cluster(self, target: Path) -> None:
        """Several times quicker than initdb."""
        run_quietly(["cp", "-a", self.root / "cluster", target])


def installation() -> Installation:
    """The private installation of the PostgreSQL that PG_CONFIG names, made at first use."""
    if INSTALLATION_VARIABLE not in os.environ:
        root = scratch_directory()
        install_into(root)
        os.environ[INSTALLATION_VARIABLE] = str(root)
    return Installation(Path(os.environ[INSTALLATION_VARIABLE]))


@functools.cache
def newest_installation() -> Installation:
    """One of the newest supported PostgreSQL; without micromamba, the usual one stands in."""
    if not shutil.which("micromamba"):
        return installation()
    root = scratch_directory()
    run_quietly([ROOT / "tools" / "with-version.sh", NEWEST_VERSION, "env", "-u", "INSTRUMENT",
                 sys.executable, "-B", "-m", "harness", root], ROOT / "tools")
    return Installation(root)


def program(name: str) -> Path:
    """One of the private installation's programs, such as psql or pg_dump."""
    return installation().programs / name
