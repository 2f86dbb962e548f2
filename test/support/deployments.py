"""What the tests of servers, TLS, Cluster and Sentinel have in common."""

import re

from checks import URL
from harness import ROOT

# How to make a filter `f` of each layout, given its server and on_error.
LAYOUTS = {
    "classic": "bf_create_classic('f', %s, blocks => 8, bits => 22",
    "keyed": "bf_create_keyed('f', %s, capacity => 1e5, error_rate => 1e-8",
    "sized": "bf_create('f', key => %s, capacity => 3000, error_rate => 1e-9",
    "window": "bf_create('f', key => %s, capacity => 3e4, error_rate => 1e-9, ttl => '1 hour'",
    "counting": "bf_create('f', key => %s, capacity => 3e4, error_rate => 1e-9, counting => true",
}


def option_list(options):
    return ", ".join(f"{name} %s" for name in options), *map(str, options.values())


def create_server(db, name="s", **options):
    names, *values = option_list(options)
    db.run(f"CREATE SERVER {name} FOREIGN DATA WRAPPER bloomredis OPTIONS ({names})", *values)


def create_mapping(db, role="PUBLIC", server="s", **options):
    names, *values = option_list(options)
    db.run(f"CREATE USER MAPPING FOR {role} SERVER {server} OPTIONS ({names})", *values)


def create_filter(db, layout="sized", server="s", key="bf:f", on_error="raise"):
    db.run(f"SELECT {LAYOUTS[layout]}, server => %s, on_error => %s)", key, server, on_error)


def values(first, last):
    return f"SELECT {URL} AS url FROM generate_series({first}, {last}) n"


def count(db, function, first, last):
    """For how many of these values the function gives true on filter `f`."""
    return db.value(f"SELECT count(*) FROM ({values(first, last)}) v WHERE {function}('f', url)")


def use_every_function(db, layout, server="s", key="bf:f"):
    """Takes a new filter through its whole life, by the paths for few rows and for many."""
    create_filter(db, layout, server, key)
    assert count(db, "bf_insert", 1, 5) == 5
    assert count(db, "bf_claim", 1, 10) == 5
    db.run(f"INSERT INTO f {values(11, 10_000)}")
    assert db.row("SELECT bf_exists_many('f', %s), bf_insert_many('f', %s), bf_claim_many('f', %s)",
                  ["a", "b"], ["a", "a"], ["b", "b"]) == (
        [False, False], [True, False], [True, False])
    for setting in ("cache_size = 0", "copy_cost = 0"):
        db.run(f"BEGIN; SET LOCAL bloomredis.{setting}")
        assert count(db, "bf_exists", 9901, 10_100) == 100
        db.run("COMMIT")
    assert 9000 < db.value("SELECT estimated_count FROM bf_info('f')") < 11_000
    if layout == "counting":
        assert db.value("SELECT bf_remove('f', 'a')")
        assert db.value("SELECT bf_count('f', 'a')") == 1

    db.run("CREATE TABLE pages (url text); CREATE TRIGGER dedup BEFORE INSERT ON pages"
           " FOR EACH ROW EXECUTE FUNCTION bf_dedup('f', 'url')")
    assert db.run(f"INSERT INTO pages {values(1, 10)} UNION SELECT 'new'") == 1
    assert db.value("SELECT rows_skipped FROM bf_info('f')") == 10
    db.run("DROP TABLE pages")
    db.run("CREATE TABLE saved AS SELECT part FROM bf_export('f') part; TRUNCATE f")
    db.run("SELECT bf_import('f', part) FROM saved")
    db.run("BEGIN; TRUNCATE f; ROLLBACK")
    assert count(db, "bf_exists", 1, 10_000) == 10_000
    db.run(f"BEGIN; TRUNCATE f; INSERT INTO f {values(9001, 12_000)}; COMMIT")
    assert count(db, "bf_exists", 1, 12_000) == 3000

    # A keyed filter hashes its key, so no other filter on the server has its shape.
    if layout != "keyed":
        db.run("ALTER FOREIGN TABLE f RENAME TO source")
        create_filter(db, layout, server, f"{key}:union:")
        db.run("SELECT bf_merge('f', 'source'); SELECT bf_drop('source')")
        assert count(db, "bf_exists", 1, 12_000) == 3000
    db.run("SELECT bf_drop('f')")
    assert not (notices := db.notices()), notices


def least_acl():
    """The words of the ACL SETUSER command in the operations guide."""
    guide = (ROOT / "docs" / "operations.md").read_text()
    return re.search(r"```text\n(ACL SETUSER dedup .*?)```", guide, re.DOTALL)[1].split()
