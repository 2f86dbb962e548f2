"""Counting filters against an exact multiset."""

import random
from collections import Counter

import pytest

from checks import URL, at_most_by_chance, counting, refused, urls
from variants import Ledger, contents, create, load, numbers, seen

SATURATED = 15


def counts(db, values, name="tally"):
    return +Counter(dict(db.rows("SELECT value, bf_count(%s, value) FROM unnest(%s) value",
                                 name, values)))


def remove(db, first, last):
    return db.value(f"SELECT count(*) FROM generate_series({first}, {last}) n"
                    f" WHERE bf_remove('tally', {URL})")


@pytest.mark.parametrize("seed, copy_cost", [(1, 0), (2, 1000)])
def test_inserts_removals_and_rollbacks_follow_a_model(db, nodes, seed, copy_cost):
    chance = random.Random(seed)
    values = urls(1, 25)
    create(db, "counting", "tally")
    db.run(f"SET bloomredis.copy_cost = {copy_cost}")
    ledger = Ledger(db, chance, Counter())
    with db.another() as other:
        for _ in range(150):
            value, choice, model = chance.choice(values), chance.random(), ledger.state
            # A value may have one cell twice, so stay below half of a counter's range.
            if choice < 0.4 or model[value] == SATURATED // 2:
                assert db.value("SELECT bf_remove('tally', %s)", value) == (model[value] > 0)
                model[value] = max(0, model[value] - 1)
            elif choice < 0.7:
                assert db.value("SELECT bf_insert('tally', %s)", value) == (model[value] == 0)
                model[value] += 1
            else:
                db.run("INSERT INTO tally VALUES (%s)", value)
                model[value] += 1
            ledger.step()
            assert counts(db, values) == +ledger.state
            assert counts(other, values) == +ledger.committed


def test_error_at_capacity_and_after_removals(db, nodes):
    db.run("SELECT bf_create('tally', 10000, 0.01, counting => true)")
    empty = {key: value[:-12] for key, (value, _) in contents(nodes).items()}
    load(db, "tally", 1, 10000)
    assert len(seen(db, "tally", -100000, -1)) <= at_most_by_chance(100000, 0.01)
    assert remove(db, 1, 5000) == 5000
    kept = seen(db, "tally", 1, 10000)
    assert kept >= numbers(5001, 10000) and len(kept) - 5000 <= at_most_by_chance(5000, 0.001)
    assert remove(db, 5001, 10000) == 5000
    assert {key: value[:-12] for key, (value, _) in contents(nodes).items()} == empty


def test_count_is_never_below_the_truth_in_a_crowded_filter(db):
    chance = random.Random(3)
    db.run("SELECT bf_create('tally', 1000, 0.2, counting => true)")
    inserted = chance.choices(urls(1, 1000), k=2500)
    db.run("INSERT INTO tally SELECT unnest(%s)", inserted)
    assert all(db.column("SELECT bf_remove('tally', unnest(%s))", inserted[:1200]))
    assert counts(db, urls(1, 1000)) >= Counter(inserted[1200:])


@pytest.mark.parametrize("copies", [20, 2000])
def test_saturated_counter_is_never_lowered(db, copies):
    create(db, "counting", "tally")
    db.run(f"INSERT INTO tally SELECT 'a' FROM generate_series(1, {copies})")
    db.run("BEGIN; SELECT bf_remove('tally', 'a') FROM generate_series(1, 30)")
    assert counts(db, ["a"]) == {"a": SATURATED}
    db.run("COMMIT")
    assert counts(db, ["a"]) == {"a": SATURATED}


def test_removing_an_absent_value_changes_nothing(db, nodes):
    create(db, "counting", "tally")
    load(db, "tally", 1, 10000)
    before = contents(nodes)
    assert remove(db, -1000, -1) == 0
    assert db.row("SELECT bf_remove('tally', NULL), bf_count('tally', NULL)") == (False, 0)
    assert contents(nodes) == before


def test_commit_that_fails_late_puts_removed_values_back(db):
    create(db, "counting", "tally")
    db.run("CREATE TABLE shifts (day int); INSERT INTO tally VALUES ('a')")
    skew = "BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO shifts SELECT count(*) FROM shifts"
    with db.another() as other:
        db.run(f"{skew}; SELECT bf_remove('tally', 'a')")
        other.run(f"{skew}; COMMIT")
    assert db.error("COMMIT").pgcode == "40001"
    assert counts(db, ["a"]) == {"a": 1}


def test_racing_loads_lose_no_count(db, nodes):
    db.run("SELECT bf_create('tally', 3000, 1e-6, counting => true)")
    sessions = [db.another() for _ in range(3)]
    for future in [session.start(f"INSERT INTO tally SELECT {URL} FROM generate_series(1, 500) n")
                   for session in sessions]:
        future.result()
    assert counts(db, urls(1, 600)) == Counter(urls(1, 500) * 3)


def test_many_counts_come_from_a_copy(db):
    create(db, "counting", "tally")
    load(db, "tally", 1, 20000)
    with counting(db) as change:
        assert len(counts(db, urls(1, 20000))) == 20000
    assert change["bytes_copied"] > 0 and change["round_trips"] < 2000


def test_trigger_follows_updates_and_deletes(db, nodes):
    chance = random.Random(4)
    values = urls(1, 12)
    db.run("CREATE TABLE pages (id serial, url text);"
           " SELECT bf_dedup_table('pages', '{url}', 1000, 1e-9, counting => true)")
    ledger = Ledger(db, chance, Counter())
    for _ in range(150):
        value, choice, model = chance.choice(values), chance.random(), ledger.state
        if choice < 0.55:
            assert db.run("INSERT INTO pages (url) VALUES (%s), (%s)", value, value) == (
                model[value] == 0)
            model[value] = max(1, model[value])
        elif choice < 0.8:
            db.run("DELETE FROM pages WHERE url = %s", value)
            del model[value]
        else:
            new = chance.choice(values)
            if not model[new]:
                db.run("UPDATE pages SET url = %s WHERE url = %s", new, value)
                model[new] = model.pop(value, 0)
        ledger.step()
        assert Counter(db.column("SELECT url FROM pages")) == +ledger.state
        assert counts(db, values, "pages_seen") == +ledger.state


REFUSALS = [
    ("0A000", "SELECT bf_create('f', 10, counting => true, growth => true)"),
    ("0A000", "SELECT bf_create('f', 10, counting => true, ttl => '1 day')"),
    ("42809", "SELECT bf_remove(bf_create('f', 10), 'a')"),
    ("42809", "SELECT bf_count('a')"),
    ("42501", "SELECT bf_create('f', 10, counting => true); CREATE ROLE writer;"
              " GRANT SELECT, INSERT ON f TO writer; SET ROLE writer; SELECT bf_remove('f', 'a')"),
]


def test_refusals(db):
    for sqlstate, sql in REFUSALS:
        refused(db, sqlstate, sql)
