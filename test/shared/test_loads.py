"""INSERT, COPY, TRUNCATE and the array functions, on every layout."""

import random

import pytest

from checks import refused, urls, without_markers
from filters import CREATE_SEEN, found, info, lasting_keys, load, series

MEGABYTE = 2**20


@pytest.fixture(params=CREATE_SEEN)
def seen(request, db):
    db.run(CREATE_SEEN[request.param])


def test_insert_and_copy_follow_the_transaction(db, seen):
    other = db.another()
    for end, kept in [("ROLLBACK", 0), ("COMMIT", 5000)]:
        db.run("BEGIN; INSERT INTO seen VALUES (NULL)")
        load(db, 1, 2000)
        db.copy("COPY seen FROM STDIN", "\n".join([r"\N", *urls(2001, 5000)]))
        assert (found(db, 1, 6000), found(other, 1, 6000)) == (5000, 0)
        db.run(end)
        assert found(other, 1, 6000) == kept


def test_psql_copy_with_csv_quoting(db, postgres, seen):
    postgres.run("psql", "-Xq", "-c", r"\copy seen FROM pstdin CSV HEADER", database=db.database,
                 stdin='url\n"a,\n""b"""\n')
    assert db.value("SELECT bf_exists_many('seen', %s)", ['a,\n"b"', "url"]) == [True, False]


def test_truncate_follows_the_transaction(db, redis, seen):
    load(db, 1, 100)
    keys = len(lasting_keys(redis))
    for end, old, new in [("ROLLBACK", 100, 0), ("COMMIT", 0, 100)]:
        db.run("BEGIN")
        load(db, 201, 300)
        db.run("TRUNCATE seen")
        load(db, 101, 200)
        assert (found(db, 1, 100), found(db, 101, 300)) == (0, 100)
        db.run(end)
        assert (found(db.another(), 1, 100), found(db, 101, 300)) == (old, new)
        assert len(without_markers(lasting_keys(redis))) == keys


def test_random_loads_truncates_and_savepoints_match_a_model(db, seen):
    choose = random.Random(7)
    values = urls(1, 200)
    model = set()
    for _ in range(12):
        db.run("BEGIN")
        saved = [set(model)]
        for _ in range(10):
            step = choose.choice(["load", "load", "truncate", "save", "undo", "release"])
            if step == "load":
                first = choose.randrange(1, 180)
                load(db, first, first + 20)
                model |= set(urls(first, first + 20))
            elif step == "truncate":
                db.run("TRUNCATE seen")
                model = set()
            elif step == "save":
                db.run("SAVEPOINT s")
                saved.append(set(model))
            elif len(saved) > 1:
                db.run("ROLLBACK TO s; RELEASE s" if step == "undo" else "RELEASE s")
                earlier = saved.pop()
                model = earlier if step == "undo" else model
            assert db.value("SELECT bf_exists_many('seen', %s)", values) == [
                value in model for value in values]
        end = choose.choice(["COMMIT", "COMMIT", "ROLLBACK"])
        db.run(end)
        model = model if end == "COMMIT" else saved[0]
        assert db.value("SELECT bf_exists_many('seen', %s)", values) == [
            value in model for value in values]


@pytest.mark.parametrize("function", ["bf_insert_many", "bf_claim_many"])
def test_arrays_are_taken_in_order(db, seen, function):
    choose = random.Random(5)
    items = [choose.choice([None, str(choose.randrange(3000))]) for _ in range(12000)]
    first_place = {item: place for place, item in reversed(list(enumerate(items)))}
    assert db.value(f"SELECT {function}('seen', %s)", items) == [
        item is None or first_place[item] == place for place, item in enumerate(items)]
    assert db.another().value("SELECT bf_exists_many('seen', %s)", [*items, "other"]) == [
        *(item is not None for item in items), False]


def test_array_edge_cases(db):
    db.run(f"{CREATE_SEEN['sized']}; SET bloomredis.filter = seen")
    assert db.value("SELECT bf_insert_many('{a,b,a}')") == [True, True, False]
    assert db.value("SELECT bf_exists_many(ARRAY['a'::bytea, 'c'])") == [True, False]
    assert db.value("SELECT bf_claim_many(ARRAY['b', 'c']::varchar[])") == [False, True]
    assert db.value("SELECT bf_exists_many('{{a,x},{y,b}}')") == [[True, False], [False, True]]
    assert db.row("SELECT bf_exists_many('{}'), bf_insert_many(NULL::text[])") == ([], None)
    db.run("BEGIN; SELECT bf_insert_many('{d}'), bf_claim_many('{e}'); ROLLBACK")
    assert db.value("SELECT bf_exists_many('{d,e}')") == [False, True]


def test_what_a_filter_cannot_do(db):
    db.run(f"{CREATE_SEEN['sized']}; CREATE TABLE digests AS SELECT sha256('a') AS digest")
    refused(db, "0A000", "TABLE seen")
    for rows in ["TABLE digests", "VALUES ('a'::bytea)", "VALUES ('a'::bytea), ('b')"]:
        refused(db, "42804", f"INSERT INTO seen {rows}")
    assert db.run(r"INSERT INTO seen VALUES ('\x' || 'yz')") == 1
    for statement in ["DELETE FROM seen", "UPDATE seen SET value = 'a'"]:
        refused(db, "0A000", statement)


def test_text_parameter_may_look_like_bytea(db):
    db.run(f"""{CREATE_SEEN['sized']}; PREPARE as_text (text) AS INSERT INTO seen VALUES ($1);
               PREPARE as_bytea (bytea) AS INSERT INTO seen VALUES ($1)""")
    refused(db, "42804", r"EXECUTE as_bytea ('\x01')")
    db.run(r"""EXECUTE as_text ('\x02');
               DO $$ DECLARE v varchar = '\x03'; BEGIN INSERT INTO seen VALUES (v); END $$""")
    assert db.value(r"SELECT bf_exists_many('seen', ARRAY['\x01', '\x02', '\x03'])") == [
        False, True, True]


def test_column_replaced_by_another(db):
    db.run(f"{CREATE_SEEN['sized']}; ALTER FOREIGN TABLE seen ADD digest bytea")
    refused(db, "42804", "INSERT INTO seen VALUES ('a', 'b')")
    db.run("ALTER FOREIGN TABLE seen DROP value; INSERT INTO seen VALUES ('a')")
    db.copy("COPY seen FROM STDIN", "b\n")
    assert db.value("SELECT bf_exists_many('seen', '{a,b,c}'::bytea[])") == [True, True, False]


@pytest.mark.parametrize("statement, reported", [
    ("INSERT INTO seen SELECT value FROM source", 4),
    ("INSERT INTO seen SELECT value FROM source ORDER BY place ON CONFLICT DO NOTHING", 4),
    ("INSERT INTO seen SELECT value FROM source RETURNING 1", 4),
    ("WITH load AS (INSERT INTO seen SELECT value FROM source) SELECT 1", 1),
    ("WITH load AS (INSERT INTO seen SELECT value FROM source RETURNING 1) TABLE load LIMIT 2", 2),
    ("EXPLAIN (ANALYZE, FORMAT JSON) INSERT INTO seen SELECT value FROM source", 1),
])
def test_each_form_of_insert_adds_each_row_once(db, statement, reported):
    db.run("SELECT bf_create('seen', 1000, counting => true);"
           "CREATE TABLE source (value text, place int);"
           "INSERT INTO source VALUES ('a', 4), (NULL, 3), (repeat('long', 100000), 2), ('a', 1)")
    assert db.run(statement) == reported
    assert db.column("SELECT bf_count('seen', value) FROM source ORDER BY place") == [2, 1, 0, 2]


def test_insert_obeys_triggers_views_and_generated_columns(db):
    db.run("SELECT bf_create('seen', 1000);"
           "CREATE VIEW short AS SELECT * FROM seen WHERE length(value) < 3 WITH CHECK OPTION")
    assert db.error("INSERT INTO short VALUES ('long')").pgcode == "44000"
    db.run("CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql"
           " AS 'BEGIN NEW.value = upper(NEW.value); RETURN NEW; END';"
           "CREATE TRIGGER shout BEFORE INSERT ON seen FOR EACH ROW EXECUTE FUNCTION shout();"
           "INSERT INTO seen VALUES ('a'); DROP TRIGGER shout ON seen;"
           "ALTER FOREIGN TABLE seen DROP value CASCADE,"
           " ADD value text GENERATED ALWAYS AS ('made') STORED;"
           "INSERT INTO seen DEFAULT VALUES")
    assert db.value("SELECT bf_exists_many('seen', %s)",
                    ["long", "a", "A", "made"]) == [False, False, True, True]


def test_rows_are_not_routed_into_a_filter(db):
    db.run(f"""{CREATE_SEEN['sized']}; CREATE TABLE words (value text) PARTITION BY LIST (value);
               CREATE TABLE kept PARTITION OF words FOR VALUES IN ('a');
               ALTER TABLE words ATTACH PARTITION seen DEFAULT; INSERT INTO words VALUES ('a')""")
    for statement in ["INSERT INTO words VALUES ('b')", "COPY words FROM PROGRAM 'echo b'",
                      "UPDATE words SET value = 'b' WHERE value = 'a'"]:
        assert "cannot route" in refused(db, "0A000", statement)
    assert db.column("TABLE kept") == ["a"]
    assert db.column("INSERT INTO seen VALUES ('b') ON CONFLICT DO NOTHING RETURNING *") == ["b"]


STREAMED = "SELECT bf_create('seen', 5e6, 0.05, growth => false)"


@pytest.mark.parametrize("begin", [STREAMED, f"{STREAMED}; COMMIT; BEGIN; TRUNCATE seen"])
def test_load_into_a_draft_streams_in_constant_memory(db, begin):
    db.run(f"SET bloomredis.max_waiting = 2000000; BEGIN; {begin}")
    load(db, 1, 1_200_000, "n::text")
    peak = db.memory("VmHWM")
    load(db, 1_200_001, 4_500_000, "n::text")
    db.run("COMMIT")
    assert db.memory("VmHWM") - peak < 16 * MEGABYTE
    assert found(db, 1, 45_000, "(100 * n)::text") == 45_000
    assert info(db)["estimated_count"] == pytest.approx(4_500_000, rel=0.02)


def test_load_under_a_later_savepoint_does_not_stream(db):
    db.run(f"SET bloomredis.max_waiting = 1000; BEGIN; {CREATE_SEEN['sized']}")
    load(db, 1, 5000)
    db.run("SAVEPOINT s")
    refused(db, "54000", f"INSERT INTO seen {series(5001, 10000)}")
    db.run("ROLLBACK TO s; COMMIT")
    assert found(db, 1, 10000) == 5000


@pytest.mark.parametrize("create", [*CREATE_SEEN.values(), "SELECT bf_create_owned('seen', 10000)"])
def test_long_loads_take_values_of_any_length_and_see_their_own(db, create):
    db.run(create)
    values = [f"{n:04x}" + "x" * (40_000 if n % 97 == 0 else n % 700) for n in range(999)]
    db.run("INSERT INTO seen SELECT unnest(%s)", values[:500])
    db.copy("COPY seen FROM STDIN", "\n".join(values[500:]))
    assert db.value("SELECT bf_exists_many('seen', %s)", values) == [True] * 999

    # Each value is added only if the one before it has been.
    db.run("""CREATE FUNCTION follows(n int) RETURNS bool STABLE LANGUAGE plpgsql
              AS $$BEGIN RETURN n % 1000 = 0 OR bf_exists('seen', (n - 1)::text); END$$""")
    db.run("INSERT INTO seen SELECT n FROM generate_series(1000, 1199) n WHERE follows(n)")
    db.run("INSERT INTO seen SELECT n FROM generate_series(2000, 2199) n WHERE (SELECT follows(n))")
    db.copy("COPY seen FROM STDIN WHERE follows(value::int)",
            "\n".join(map(str, range(3000, 3200))))
    assert db.value("SELECT bf_exists_many('seen', '{1199,2199,3199}'::text[])") == [True] * 3
