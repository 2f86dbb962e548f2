"""bf_key. Filters hold hashes of its text, so the values here are part of the stored format."""

import itertools

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"

PINNED = {
    r"'a,b\c'": r"a,b\c",
    "'a '::varchar": "a ",
    "'a'::char(4)": "a",
    "-42::bigint": "-42",
    f"upper('{UUID}')::uuid": UUID,
    "1.500": "1.5",
    "100.0::price": "100",
    "true": "t",
    "'high'::level": "high",
    "0.1::float8 + 0.2": "0.30000000000000004",
    r"'\x00ff'::bytea": r"\x00ff",
    "date '2024-03-01'": "2024-03-01",
    "timestamp '2024-03-01 12:00:00.5'": "2024-03-01 12:00:00.5",
    "timestamptz '2024-03-01 12:00+02'": "2024-03-01 10:00:00+00",
    "interval '1 day 2 hours'": "1 day 02:00:00",
    "ARRAY[timestamptz '2024-03-01 12:00Z']": '{"2024-03-01 12:00:00+00"}',
    "daterange('2024-03-01', '2024-04-01')": "[2024-03-01,2024-04-01)",
    "ROW(1, date '2024-03-01')": "(1,2024-03-01)",
    """jsonb '{"b":1,"a":2}'""": '{"a": 2, "b": 1}',
    "1234::money": "$1,234.00",
    "'level'::regtype": "public.level",
    r"'a,b', 'c\', 7, ''": r"a\,b,c\\,7,",
    "VARIADIC ARRAY[1, 2]": "1,2",
    "NULL::text": None,
    "1, NULL": None,
    "VARIADIC ARRAY[1, NULL]": None,
}

UNUSUAL_SETTINGS = """
    SET TimeZone = 'Asia/Kolkata'; SET DateStyle = 'SQL, DMY'; SET IntervalStyle = iso_8601;
    SET extra_float_digits = -3; SET bytea_output = escape; SET quote_all_identifiers = on"""
SAMPLE_OUTPUT = ("SELECT ROW(timestamptz '2024-03-01 12:00Z', interval '1 day', pi(), 'a'::bytea,"
                 " 'level'::regtype)::text")


def test_text_is_pinned_under_any_settings(db):
    db.run("CREATE DOMAIN price AS numeric; CREATE TYPE level AS ENUM ('high')")
    for settings in ("RESET ALL", UNUSUAL_SETTINGS):
        db.run(f"BEGIN; {settings}")
        output = db.value(SAMPLE_OUTPUT)
        assert {parts: db.value(f"SELECT bf_key({parts})") for parts in PINNED} == PINNED
        assert db.value(SAMPLE_OUTPUT) == output
        db.run("COMMIT")


def test_different_parts_never_share_a_key(db):
    strings = ["".join(s) for length in range(4) for s in itertools.product("a,\\", repeat=length)]
    assert db.value("SELECT count(DISTINCT bf_key(a, b, c))"
                    " FROM unnest(%s) a, unnest(%s) b, unnest(%s) c",
                    strings, strings, strings) == len(strings) ** 3


def test_arrays_of_varying_length(db):
    assert db.column("SELECT bf_key(VARIADIC array_fill(n, ARRAY[n]))"
                     " FROM generate_series(0, 3) n") == [None, "1", "2,2", "3,3,3"]


def test_parallel_workers_agree(db):
    db.run("""CREATE TABLE events AS SELECT ARRAY[to_timestamp(n)] AS at
              FROM generate_series(1, 1000) n""")
    query = "SELECT bf_key(at) FROM events"
    expected = sorted(db.column(query))
    db.run("SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;"
           " SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off")
    assert "Gather" in db.column(f"EXPLAIN {query}")[0]
    assert sorted(db.column(query)) == expected
