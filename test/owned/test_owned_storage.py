"""An owned filter's storage and memory: the stored format, damage, and the lack of room."""

import json
import os
import struct
import time
from contextlib import contextmanager

import pytest
import xxhash
from nacl.bindings import crypto_shorthash_siphashx24

from checks import refused
from filters import info
from harness import ROOT, Postgres, wait_until
from owned import (create, deliver, insert, load_until_checkpoint, members, numbers, reload,
                   row_kinds)
from publishing import WORKERS

# Everything is then in mapped files, which a test can see.
POSTGRES_SETTINGS = {"bloomredis.shared_memory": 0}

PAGE = 8192
WAL_SEGMENT = 16 * 1024 * 1024


def sealed(kind, body):
    return body + struct.pack(">Q", (xxhash.xxh3_64_intdigest(body) + ord(kind)) % 2**64)


def mapped_files(postgres):
    return set(postgres.data.glob("base/pgsql_tmp/pgsql_tmp_bloomredis.*"))


def layer_files(postgres):
    """Those of the filters of ten million values that these tests make."""
    return {path for path in mapped_files(postgres) if path.stat().st_size > 10**7}


def tamper(db, statement, *parameters):
    """No event trigger sees the storage's triggers being disabled."""
    watching = db.column("SELECT evtname FROM pg_event_trigger WHERE evtevent = 'ddl_command_end'")
    switch = "; ".join(f"ALTER EVENT TRIGGER {name} {{0}}" for name in watching)
    db.run(f"BEGIN; {switch.format('DISABLE')}; ALTER TABLE seen_storage DISABLE TRIGGER ALL;"
           f" {statement}; {switch.format('ENABLE ALWAYS')};"
           " ALTER FOREIGN TABLE seen OPTIONS (SET owned 'true'); COMMIT", *parameters)


def guard_pages(db, exact=False):
    db.run("CREATE TABLE pages (k text); CREATE INDEX ON pages (k);"
           " SELECT bf_unique('pages', 'k', exact => %s, name => 'seen')", exact)
    db.notices()


@contextmanager
def no_room(postgres):
    directory = postgres.data / "base/pgsql_tmp"
    directory.chmod(0o500)
    try:
        yield
    finally:
        directory.chmod(0o700)


@pytest.mark.parametrize("version", [1, 2])
def test_stored_sample_is_read(db, postgres, version):
    sample = json.loads((ROOT / f"test/released/owned-storage-{version}.json").read_text())
    create(db, 1, "0.5")
    db.run("TRUNCATE seen_storage")
    assert {kind for _, kind, _ in sample["rows"]} == set("hbjp")
    for writer, kind, data in sample["rows"]:
        db.run("INSERT INTO seen_storage VALUES (%s, %s, %s)", writer, kind, bytes.fromhex(data))
    assert members(db, sample["last"] + 100) == numbers(1, sample["last"])
    assert {name: info(db)[name] for name in sample["info"]} == sample["info"]


def test_rows_are_written_as_the_format_says(db):
    create(db, 1000, "0.001, ttl => '1000 days'")
    writer = db.value("SELECT txid_current() FROM bf_insert_many('seen', '{a,é}'::text[])")
    (header_row, header), (journal_row, journal) = [
        (row[:2], bytes(row[2])) for row in db.rows("TABLE seen_storage ORDER BY 1")]
    assert (header_row, journal_row) == ((0, "h"), (writer, "j"))
    assert (header, journal) == (sealed("h", header[:-8]), sealed("j", journal[:-8]))

    ttl = 1000 * 86400 * 1000
    key = bytes.fromhex(db.value("SELECT max(options->>'hash_key') FROM bf_filters"))
    words = struct.unpack("<QQ", key)
    version, complete, growth, _, *rest = struct.unpack(">BBBQQdQQQQQ", header[:-8])
    assert (version, complete, growth, rest) == (2, 1, 1, [1000, 0.001, ttl, 0, 0, *words])

    version, word, level, shift, hashes, blocks, windows, _, slice_, skipped = struct.unpack(
        ">BQBBBIIIQQ", journal[:40])
    now = db.value("SELECT (extract(epoch FROM now()) * 1000)::bigint")
    assert (version, word, level, slice_, skipped) == (2, words[0], 0, now // (ttl // 4), 0)
    assert blocks * windows * (hashes // 8) * 2**shift // 8 == info(db)["bytes"]
    assert journal[40:-8] == b"".join(crypto_shorthash_siphashx24(value.encode(), key)[::-1]
                                      for value in "aé")


@pytest.mark.parametrize("damage", [
    "UPDATE seen_storage SET data = set_byte(data, 40, 255 - get_byte(data, 40)) WHERE kind = 'j'",
    "UPDATE seen_storage SET data = substr(data, 1, 5) WHERE kind = 'b'",
    "UPDATE seen_storage SET kind = 'p' WHERE kind = 'j'",
    "UPDATE seen_storage SET writer = 7 WHERE kind = 'h'",
    "ALTER TABLE seen_storage ALTER data DROP NOT NULL; UPDATE seen_storage SET data = NULL",
    "DELETE FROM seen_storage WHERE kind = 'h'",
    "DELETE FROM seen_storage WHERE ctid = (SELECT min(ctid) FROM seen_storage WHERE kind = 'b')",
    "DROP TABLE seen_storage CASCADE",
], ids=["flipped", "short", "kind", "writer", "null", "no header", "no block", "dropped"])
def test_damage_is_an_error_with_a_remedy_that_works(db, damage):
    create(db, 3000)
    create(db, name="healthy")
    load_until_checkpoint(db, 1)
    tamper(db, damage)
    for session in (db, db.another()):
        for statement in ("SELECT bf_exists('seen', 'a')", "SELECT bf_insert('seen', 'a')",
                          "SELECT bf_export('seen')"):
            assert "TRUNCATE" in refused(session, "XX001", statement)
    assert insert(db, 1, 5, "healthy") == 5
    db.run("TRUNCATE seen")
    assert insert(db, 1, 5) == 5


def overwrite_page(path, page, content):
    with path.open("r+b") as file:
        file.seek(page * PAGE)
        file.write(content * PAGE)


@pytest.mark.parametrize("damage", [
    lambda path, _: overwrite_page(path, 0, b"\0"),
    lambda path, last: overwrite_page(path, last, b"\0"),
    lambda path, last: overwrite_page(path, last, b"x"),
    lambda path, last: os.truncate(path, last * PAGE),
    lambda path, _: os.truncate(path, 0),
    lambda path, _: path.unlink(),
], ids=["zeroed header", "zeroed journal", "garbled", "cut short", "emptied", "removed"])
@pytest.mark.parametrize("exact", [False, True])
def test_damaged_file_is_an_error_with_a_remedy_that_works(redis, damage, exact):
    with Postgres(redis.url) as server:
        with server.connect() as db:
            db.run("CREATE EXTENSION bloomredis")
            guard_pages(db, exact)
            assert deliver(db, 1, 2000) == 2000
            path, size = db.row("SELECT pg_relation_filepath(t), pg_relation_size(t)"
                                " FROM CAST('seen_storage' AS regclass) t")
        server.stop()
        damage(server.data / path, size // PAGE - 1)
        server.start()
        db = server.connect()
        for statement in ("SELECT bf_exists('seen', 'a')", "INSERT INTO pages VALUES ('1')"):
            message = refused(db, "XX001", statement)
            assert '"seen" is damaged' in message and "DROP TABLE public.seen_storage" in message
        db.run("DROP TABLE public.seen_storage CASCADE")
        db.run("CALL bf_rebuild('seen')")
        reload(db)
        assert deliver(db, 1, 2010) == 10


@pytest.mark.parametrize("change", ["SET UNLOGGED", "ADD note text"])
def test_altered_storage_is_an_error_with_a_remedy_that_works(db, change):
    guard_pages(db, exact=True)
    deliver(db, 1, 100)
    db.run(f"ALTER TABLE seen_storage {change}")
    assert "DROP TABLE public.seen_storage" in refused(db, "XX001", "INSERT INTO pages VALUES ('')")
    db.run("DROP TABLE public.seen_storage CASCADE")
    db.run("CALL bf_rebuild('seen')")
    assert deliver(db, 1, 110) == 10


@pytest.mark.parametrize("command", ["DROP TABLE", "TRUNCATE"])
def test_worker_that_retries_a_failed_load_gives_way_in_a_deadlock(db, redis, command):
    """These commands lock the storage and then the filter, and the worker does the reverse."""
    redis.stop()  # so that the worker keeps coming back
    create(db, more="key => 'k'")
    insert(db, 1, 5)
    tamper(db, "DELETE FROM seen_storage WHERE kind = 'h';"
           " ALTER TABLE seen_storage ENABLE TRIGGER ALL")
    refused(db, "XX001", "SELECT bf_exists('seen', 'a')")
    watcher = db.another()
    db.run("BEGIN; LOCK seen_storage")
    wait_until(lambda: watcher.rows(f"{WORKERS} AND wait_event_type = 'Lock'"), "the worker")
    time.sleep(1.2)  # past the one deadlock check that a wait gets
    db.run(f"{command} seen_storage CASCADE; COMMIT")


def test_a_guard_reads_its_table_again_if_its_storage_has_damaged_rows(db):
    guard_pages(db)
    deliver(db, 1, 100)
    tamper(db.another(), "UPDATE seen_storage SET data = substr(data, 2)")
    assert "bf_rebuild" in refused(db, "XX001", "SELECT bf_exists('seen', '1')")
    assert deliver(db, 1, 110) == 10
    reload(db)
    assert deliver(db, 1, 120) == 10


def test_a_guard_that_remembers_deleted_rows_does_not_go_on_without_its_storage(db):
    db.run("CREATE TABLE pages (k text);"
           " SELECT bf_unique('pages', 'k', remember_deleted => true, name => 'seen')")
    deliver(db, 1, 100)
    db.run("DROP TABLE seen_storage CASCADE")
    assert "bf_rebuild" in refused(db, "XX001", "INSERT INTO pages VALUES ('1')")
    db.run("CALL bf_rebuild('seen')")
    assert deliver(db, 1, 110) == 10


def test_storage_of_a_later_version_is_refused(db):
    create(db)
    header = bytes(db.value("SELECT data FROM seen_storage"))
    tamper(db, "UPDATE seen_storage SET data = %s", sealed("h", b"\x03" + header[1:-8]))
    assert "format version 3" in refused(db, "0A000", "SELECT bf_exists('seen', 'a')")


@pytest.mark.parametrize("change", ["ALTER TABLE seen_storage RENAME TO other",
                                    "CREATE SCHEMA s; ALTER TABLE seen_storage SET SCHEMA s"])
def test_storage_is_found_after_a_change_that_no_event_trigger_saw(db, change):
    create(db)
    insert(db, 1, 5)
    for moment in ("start", "end"):
        db.run(f"ALTER EVENT TRIGGER bf_ddl_{moment} DISABLE")
    db.run(change)
    reload(db)
    assert insert(db, 1, 6) == 1
    reload(db)
    assert members(db, 9) == numbers(1, 6)


@pytest.mark.parametrize("tables", ["seen, seen_storage", "seen_storage, seen"])
def test_filter_and_storage_can_be_truncated_together(db, tables):
    """As a tool does that empties every table."""
    create(db)
    insert(db, 1, 5)
    db.run(f"TRUNCATE {tables}")
    assert insert(db, 5, 6) == 2
    reload(db)
    assert members(db, 9) == {5, 6}


@pytest.mark.parametrize("name", ["", "n" * 64])
def test_option_storage_must_be_fit_for_a_name(db, name):
    create(db)
    refused(db, "22023", "ALTER FOREIGN TABLE seen OPTIONS (SET storage %s)", name)


def test_storage_is_not_to_be_changed_by_hand(db):
    create(db)
    insert(db, 1, 5)
    # As pg_restore --disable-triggers does. By itself that would make them ordinary triggers.
    modes = "SELECT tgname, tgenabled FROM pg_trigger ORDER BY 1"
    before = db.rows(modes)
    db.run("ALTER TABLE seen_storage DISABLE TRIGGER ALL")
    db.run("ALTER TABLE seen_storage ENABLE TRIGGER ALL")
    assert db.rows(modes) == before
    for role in ("replica", "origin"):
        db.run(f"SET session_replication_role = {role}")
        refused(db, "0A000", "DELETE FROM seen_storage WHERE kind = 'j'")
        refused(db, "0A000", "DELETE FROM seen_storage WHERE kind = 'h'")
        refused(db, "0A000", "UPDATE seen_storage SET writer = 1")
    for change, sqlstate in [("ALTER TABLE seen_storage SET UNLOGGED", "XX001"),
                             ("ALTER TABLE seen_storage ADD note text", "XX001"),
                             ("CREATE INDEX ON seen_storage (kind)", "55000")]:
        refused(db, sqlstate, f"{change}; SELECT bf_insert('seen', '6')")
    db.run("DROP INDEX seen_storage_writer_idx")
    assert insert(db, 1, 6) == 1
    reload(db)
    assert members(db, 9) == numbers(1, 6)


@pytest.mark.parametrize("partitioning, adoption", [
    ("", "ALTER TABLE seen_storage INHERIT parent"),
    ("PARTITION BY LIST (kind)", "ALTER TABLE parent ATTACH PARTITION seen_storage DEFAULT"),
], ids=["child", "partition"])
def test_storage_cannot_be_given_a_parent(db, new_database, postgres, partitioning, adoption):
    """A DELETE on the parent would not fire the storage's statement trigger."""
    create(db)
    insert(db, 1, 5)
    db.run(f"CREATE TABLE parent (LIKE seen_storage) {partitioning}")
    restored = new_database()
    postgres.run("psql", "-Xq", "--set=ON_ERROR_STOP=1", database=restored.database,
                 stdin=postgres.run("pg_dump", database=db.database))
    for database in (db, restored):
        error = database.error(adoption)
        assert error.pgcode == "0A000" and "bf_storage_no_parent" in error.pgerror
        database.run("DELETE FROM parent")
        reload(database)
        assert members(database, 9) == numbers(1, 5)


@pytest.mark.parametrize("exact", [False, True])
def test_dropping_the_storage_takes_cascade_and_a_guard_then_reads_its_table(db, exact):
    guard_pages(db, exact)
    deliver(db, 1, 100)
    assert "CASCADE" in refused(db, "2BP01", "DROP TABLE seen_storage")
    assert deliver(db, 1, 100) == 0
    db.run("DROP TABLE seen_storage CASCADE")
    (warning,) = db.notices()
    assert 'filter "seen" has lost its storage' in warning and "bf_rebuild" in warning
    assert "bf_rebuild" in refused(db, "XX001", "SELECT bf_exists('seen', '1')")
    assert deliver(db, 1, 110) == 10
    reload(db)
    assert deliver(db, 1, 120) == 10


@pytest.mark.parametrize("cleaner", [
    "DELETE FROM {0}",
    "TRUNCATE {0}",
    "ALTER TABLE {0} DISABLE TRIGGER ALL; DELETE FROM {0}; ALTER TABLE {0} ENABLE TRIGGER ALL",
    "SET session_replication_role = replica; DELETE FROM {0}; RESET session_replication_role",
], ids=["delete", "truncate", "disabled triggers", "replica"])
@pytest.mark.parametrize("order", ["ASC", "DESC"])
def test_a_cleaner_can_empty_every_table(db, cleaner, order):
    guard_pages(db, exact=False)
    for _ in range(2):
        assert deliver(db, 1, 100) == 100
        for table in db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
                               f" ORDER BY 1 {order}"):
            db.run(cleaner.format(table))
    assert deliver(db, 1, 10) == 10
    reload(db)
    assert deliver(db, 1, 20) == 10


def test_a_delete_from_the_storage_that_is_rolled_back_changes_nothing(db):
    create(db)
    insert(db, 1, 5)
    db.run("BEGIN; SAVEPOINT s; DELETE FROM seen_storage WHERE kind = 'j'; ROLLBACK TO s; COMMIT")
    assert members(db, 9) == numbers(1, 5)


def test_no_grant_lets_another_role_change_the_storage(db):
    create(db)
    insert(db, 1, 5)
    role = f"tenant_{db.database}"
    db.run(f"CREATE ROLE {role}; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    db.run(f"SET ROLE {role}")
    for change in ("INSERT INTO seen_storage VALUES (1, 'j', 'junk')", "TRUNCATE seen_storage",
                   "DELETE FROM seen_storage", "UPDATE seen_storage SET writer = 1"):
        assert "must be owner" in refused(db, "42501", change)
    assert insert(db, 1, 6) == 1


def test_dropping_the_storage_with_its_filter_is_quiet(db, postgres):
    """A dump with --clean drops the storage first, so a restore may."""
    create(db)
    dump = postgres.run("pg_dump", "--clean", "--table=seen*", database=db.database)
    assert dump.index("DROP TABLE public.seen_storage") < dump.index("DROP FOREIGN TABLE")
    logged = len(postgres.log())
    postgres.run("psql", "-Xq", "--set=ON_ERROR_STOP=1", database=db.database, stdin=dump)
    db.run("DROP FOREIGN TABLE seen")
    assert "WARNING" not in postgres.log()[logged:]


def test_lack_of_room_fails_the_statement_and_loses_nothing(db, postgres):
    create(db, 1000)
    assert insert(db, 1, 500) == 500
    reload(db)
    assert members(db, 600) == numbers(1, 500)
    files = mapped_files(postgres)
    with no_room(postgres):
        for statement in ("SELECT bf_create_owned('other', 1000)",
                          "INSERT INTO seen SELECT generate_series(501, 5000)::text",
                          "INSERT INTO seen SELECT generate_series(501, 20000)::text"):
            assert "shared_memory" in refused(db, "42501", statement)
        assert insert(db, 1, 600) == 100
    assert mapped_files(postgres) <= files
    assert insert(db, 1, 20000) == 19400
    reload(db)
    assert members(db, 21000) == numbers(1, 20000)


@pytest.mark.once
def test_full_disk_fails_the_statement_or_the_commit_and_loses_nothing(db):
    """A limit on the size of a backend's files stands in for it, and leaves room for the WAL."""
    create(db, 1e7)
    writer = db.another()
    db.run("COPY (SELECT WHERE false) TO PROGRAM %s",
           f"prlimit --pid={writer.pid} --fsize={WAL_SEGMENT}")
    batch, last = 200000, 0
    while last * 16 + batch * 16 < WAL_SEGMENT:
        assert insert(writer, last + 1, last + batch) == batch
        last += batch
    for count, place in ((6 * batch, "could not allocate"), (batch, "could not extend file")):
        error = writer.error(f"INSERT INTO seen SELECT generate_series({last + 1},"
                             f" {last + count})::text")
        assert place in error.pgerror
    reload(db)
    assert insert(db, 1, last + batch) == batch


def test_layer_that_cannot_be_mapped_fails_the_commit_before_it_counts(db, postgres):
    """After the commit record, that error would stop the server."""
    create(db, 1000)
    writer = db.another()
    writer.run("BEGIN")
    insert(writer, 1, 10)
    before = mapped_files(postgres)
    insert(db, 11, 5000)
    new_layers = mapped_files(postgres) - before
    for path in new_layers:
        path.chmod(0)
    assert "could not map" in writer.error("COMMIT").pgerror
    for path in new_layers:
        path.chmod(0o600)
    assert members(writer, 5000) == numbers(11, 5000)
    assert insert(writer, 1, 5000) == 10


def test_filter_that_outgrows_shared_memory_goes_on_in_files(redis):
    with Postgres(redis.url, {"bloomredis.shared_memory": "64MB"}) as server:
        db = server.connect()
        db.run("CREATE EXTENSION bloomredis")
        create(db, 1000)
        insert(db, 1, 5000)
        assert not mapped_files(server)
        db.run("ALTER SYSTEM SET bloomredis.shared_memory = 0")
        db.run("SELECT pg_reload_conf()")
        wait_until(lambda: db.value("SHOW bloomredis.shared_memory") == "0", "the new setting")
        assert insert(db, 1, 12000) == 7000 and insert(db, 1, 20000) == 8000
        assert mapped_files(server)
        assert members(server.connect(), 21000) == numbers(1, 20000)


def test_values_in_flight_take_at_most_40_bytes_each_until_the_commit(db, postgres):
    create(db, 200000)
    insert(db, 1, 1)
    before = mapped_files(postgres)
    db.run("BEGIN")
    insert(db, 2, 200000)
    in_flight = mapped_files(postgres) - before
    assert 16 <= sum(path.stat().st_blocks * 512 for path in in_flight) / 200000 <= 40
    db.run("COMMIT")
    assert not any(path.exists() for path in in_flight)
    assert row_kinds(db).keys() & {"b", "p"}


@pytest.mark.parametrize("drop", ["DROP SCHEMA s CASCADE", "DROP FOREIGN TABLE s.seen",
                                  "DROP EXTENSION bloomredis CASCADE"])
def test_dropping_a_filter_frees_its_memory(db, postgres, drop):
    db.run("CREATE SCHEMA s")
    create(db, 1e7, "0.01", "s.seen")
    (file,) = layer_files(postgres)
    db.another().run(drop)
    assert not file.exists()


def test_memory_of_a_dropped_database_or_an_undone_creation_is_freed(db, new_database, databases,
                                                                     postgres):
    other = new_database()
    create(other, 1e7, "0.01")
    db.run("BEGIN")
    create(db, 1e7, "0.01")
    files = layer_files(postgres)
    assert len(files) == 2
    db.run("ROLLBACK")
    databases.drop([other.database])
    wait_until(lambda: db.rows("SELECT 1") and not any(file.exists() for file in files),
               "the next transaction to free them")
