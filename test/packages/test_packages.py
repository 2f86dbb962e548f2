"""Each way to get the extension, tried outside the checkout: over a running 1.1, and then afresh.

These tests empty and refill the private installation, so they run apart from `make test`.
"""

import json
import os
import shutil

import pytest

from harness import ROOT, Postgres, pg_config
from harness.install import build, build_release, has_history, installation, run_quietly

VERSION = "SELECT extversion FROM pg_extension WHERE extname = 'bloomredis'"


def make(directory, *arguments):
    run_quietly(["env", "-u", "MAKEFLAGS", "-u", "ASSERTIONS", "make", f"-j{os.cpu_count()}",
                 *arguments], directory)


def files_under(root):
    return {path for path in root.rglob("*") if not path.is_dir()}


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """A repository whose one commit is the working tree, so uncommitted changes are tested too."""
    path = tmp_path_factory.mktemp("origin")
    shutil.copytree(ROOT, path, ignore=shutil.ignore_patterns(".git", "build"), dirs_exist_ok=True)
    for command in ("init", "add --all", "-c user.name=test -c user.email= commit --message=test"):
        run_quietly(["git", *command.split()], path)
    return path


@pytest.fixture
def clone(origin, tmp_path):
    run_quietly(["git", "clone", origin.as_uri(), tmp_path / "clone"])
    return tmp_path / "clone"


@pytest.fixture
def root():
    """A PostgreSQL without the extension."""
    build("uninstall", f"DESTDIR={installation().root}")
    with Postgres() as postgres:
        assert "bloomredis" not in postgres.connect().column(
            "SELECT name FROM pg_available_extensions")
    return installation().root


def offer(db, table, urls):
    """Returns how many rows are stored."""
    return db.run(f"INSERT INTO {table} SELECT unnest(%s::text[])", list(urls))


@pytest.fixture
def upgrade(root, redis):
    """Runs a function that installs the new files, under a server on which 1.1 is in use."""
    def run(install):
        if not has_history():
            return install()
        build_release("1.1", "install", f"DESTDIR={root}")
        scripts = list(root.rglob("bloomredis--*.sql"))
        with Postgres(redis.url) as postgres:
            with postgres.connect() as old:
                old.run("CREATE EXTENSION bloomredis; CREATE TABLE old (url text);"
                        " SELECT bf_dedup_table('old', 'url')")
                assert offer(old, "old", "aba") == 2
                install()
                assert offer(old, "old", "bcd") == 2
            new = postgres.connect()
            new.run("ALTER EXTENSION bloomredis UPDATE")
            new.run("ALTER TABLE old RENAME TO renamed")
            assert offer(new, "renamed", "abcde") == 1
            assert new.value("SELECT state FROM bf_status WHERE relation IS NOT NULL") == "ok"
        redis.client.flushall()
        for script in scripts:
            script.unlink()

    return run


def dedup(redis):
    """Returns the extension's version. Also checks what else every package must get right."""
    (library,) = installation().root.rglob("bloomredis.so")
    assert "ExceptionalCondition" not in run_quietly(["nm", "--dynamic", library])
    with Postgres(redis.url) as postgres:
        db = postgres.connect()
        db.run("CREATE EXTENSION bloomredis")
        db.run("CREATE TABLE pages (url text); SELECT bf_dedup_table('pages', '{url}')")
        assert offer(db, "pages", "aba") == 2
        assert db.column("SELECT url FROM unnest('{a,c}'::text[]) url"
                         " WHERE NOT bf_exists('pages_seen', url)") == ["c"]

        db.run("CREATE TABLE visits (url text)")
        load = "INSERT INTO visits SELECT url FROM unnest('{a,b,a}'::text[]) url WHERE "
        assert [db.run(load + "bf_insert(url)"), db.run(load + "NOT bf_exists(url)")] == [2, 0]

        db.run("CREATE TABLE links (url text)")
        name = db.value("SELECT bf_unique('links', 'bf_url(url)')")
        assert offer(db, "links", ["http://é.org/a", "HTTP://É.org/./a", "http://é.org/b"]) == 2
        db.run("SELECT bf_publish(%s, 'links')", name)
        assert redis.client.exists("links")
        return db.value(VERSION)


def test_pgxn_archive_and_clone(clone, root, redis, upgrade, tmp_path):
    """They are shown to hold the same files, so one build stands for both."""
    make(clone, "dist")
    (archive,) = clone.glob("build/*.zip")
    run_quietly(["unzip", archive], tmp_path)
    source = tmp_path / archive.stem

    def changes(*options):
        return run_quietly(["git", f"--work-tree={source}", "status", "--short", *options], clone)

    assert changes("--ignored") == ""
    before = files_under(root)
    # The Debian package has the optimized build.
    upgrade(lambda: make(source, "install", f"DESTDIR={root}", "COPT=-Og -g0", "WERROR="))
    meta = json.loads((source / "META.json").read_text())
    provided = meta["provides"]["bloomredis"]
    assert archive.stem == f"{meta['name']}-{meta['version']}"
    assert meta["version"] == provided["version"] == f"{dedup(redis)}.0"
    assert (source / provided["file"]).exists() and (source / provided["docfile"]).exists()
    assert changes() == ""

    make(source, "uninstall", f"DESTDIR={root}")
    assert files_under(root) == before
    make(source, "clean")
    assert changes("--ignored") == ""


def test_debian_package(clone, root, redis, upgrade, tmp_path):
    major = pg_config("version").split()[1].split(".")[0]
    make(clone, "deb")
    (package,) = clone.glob(f"build/postgresql-{major}-bloomredis_*.deb")
    depends = run_quietly(["dpkg-deb", "--field", package, "Depends"])
    assert all(name in depends for name in (f"postgresql-{major}", "libhiredis", "libssl"))

    # The private installation has a package database of its own, which lists nothing else.
    before = files_under(root)
    dpkg = ["dpkg", f"--instdir={root}", f"--admindir={tmp_path / 'dpkg'}", "--log=/dev/null",
            "--force-depends,not-root,bad-path"]
    (tmp_path / "dpkg").mkdir()
    upgrade(lambda: run_quietly([*dpkg, "--install", package]))
    assert run_quietly(["dpkg-deb", "--field", package, "Version"]) == f"{dedup(redis)}.0\n"
    run_quietly([*dpkg, "--remove", f"postgresql-{major}-bloomredis"])
    assert files_under(root) == before
