"""A rollback leaves no mark, so the retry of a failed load loses no row."""

import random

import pytest

from checks import URL, refused, urls

POSTGRES_SETTINGS = {"max_prepared_transactions": 2}

# The last row breaks the CHECK while `size` is 0.
LOAD = (f"INSERT INTO pages SELECT {URL}, CASE WHEN n = 100 THEN {{size}} ELSE 1 END"
        " FROM generate_series(1, 100) n")


@pytest.fixture(params=["function", "trigger"])
def load(request, db, crawler):
    """The template of a statement that loads 100 rows through the filter."""
    db.run("CREATE TABLE pages (url text, size int CHECK (size > 0))")
    if request.param == "function":
        return f"{LOAD} WHERE bf_insert('seen', {URL})"
    db.run("CREATE TRIGGER dedup BEFORE INSERT ON pages FOR EACH ROW"
           " EXECUTE FUNCTION bf_dedup('public.seen', 'url')")
    return LOAD


def assert_retry_lands(db, crawler, load):
    assert not any(crawler.has_each(urls(1, 100)))
    assert db.run(load.format(size=1)) == 100
    db.run("COMMIT")
    assert all(crawler.has_each(urls(1, 100)))
    assert db.run(load.format(size=1)) == 0


def test_failed_statement(db, crawler, load):
    assert db.error(load.format(size=0)).pgcode == "23514"
    assert_retry_lands(db, crawler, load)


def test_savepoint(db, crawler, load):
    db.run("BEGIN; SAVEPOINT attempt")
    assert db.error(load.format(size=0)).pgcode == "23514"
    db.run("ROLLBACK TO attempt")
    assert_retry_lands(db, crawler, load)


def test_exception_block(db, crawler, load):
    db.run(f"BEGIN; DO $$ BEGIN {load.format(size=0)};"
           " EXCEPTION WHEN check_violation THEN NULL; END $$")
    assert_retry_lands(db, crawler, load)


def test_serialization_failure_at_commit(db, crawler, load):
    rival = db.another()
    for session in (db, rival):
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM pages")
    db.run(load.format(size=1))
    rival.run("INSERT INTO pages VALUES ('rival', 1); COMMIT")
    assert db.error("COMMIT").pgcode == "40001"
    assert_retry_lands(db, crawler, load)


def test_deferred_constraint(db, crawler, load):
    db.run("ALTER TABLE pages ADD CONSTRAINT once UNIQUE (size) INITIALLY DEFERRED")
    db.run("BEGIN; " + load.format(size=1))
    assert db.error("COMMIT").pgcode == "23505"
    db.run("ALTER TABLE pages DROP CONSTRAINT once")
    assert_retry_lands(db, crawler, load)


def test_terminated_backend(db, crawler, load):
    doomed = db.another()
    doomed.run("BEGIN; " + load.format(size=1))
    assert db.value("SELECT pg_terminate_backend(%s, 10000)", doomed.pid)
    assert_retry_lands(db, crawler, load)


@pytest.mark.parametrize("load", ["trigger"], indirect=True)
def test_failed_copy(db, crawler, load):
    rows = "".join(f"{url}\t1\n" for url in urls(1, 100))
    with pytest.raises(Exception, match="check constraint"):
        db.copy("COPY pages FROM STDIN", rows[:-2] + "0\n")
    db.copy("COPY pages FROM STDIN", rows)
    assert db.value("SELECT count(*) FROM pages") == 100


def test_inserts_made_during_commit_are_kept(db, crawler):
    db.run("""
        CREATE TABLE pages (url text);
        CREATE FUNCTION mark() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN PERFORM bf_insert('seen', NEW.url); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER mark AFTER INSERT ON pages INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION mark()""")
    db.run("INSERT INTO pages VALUES ('deferred')")
    db.run("""CREATE FUNCTION hold() RETURNS bool LANGUAGE plpgsql
                  AS $$ BEGIN RETURN bf_insert('seen', 'held'); END $$;
              DECLARE held CURSOR WITH HOLD FOR SELECT hold()""")
    assert crawler.has_each(["deferred", "held"]) == [True, True]


def test_procedure_commits_and_rolls_back(db, crawler):
    db.run(f"""DO $$ BEGIN
        FOR n IN 1..6 LOOP
            PERFORM bf_insert('seen', {URL});
            IF n % 2 = 0 THEN COMMIT; ELSE ROLLBACK; END IF;
        END LOOP; END $$""")
    assert crawler.has_each(urls(1, 6)) == [False, True] * 3


def test_claim_is_immediate_and_outlives_rollback(db, crawler):
    assert db.value("BEGIN; SELECT bf_claim('seen', 'x')")
    assert crawler.has("x")
    db.run("ROLLBACK")
    assert not db.value("SELECT bf_claim('seen', 'x')")


def test_prepare_transaction_is_refused_only_while_marks_wait(db, crawler):
    refused(db, "0A000", "BEGIN; SELECT bf_insert('seen', 'x'); PREPARE TRANSACTION 'p'")
    db.run("ROLLBACK")
    db.run("BEGIN; SELECT bf_exists('seen', 'x'); SAVEPOINT s; SELECT bf_insert('seen', 'x');"
           " ROLLBACK TO s; PREPARE TRANSACTION 'p'")
    db.run("COMMIT PREPARED 'p'")
    assert not crawler.has("x") and not db.value("SELECT bf_exists('seen', 'x')")


@pytest.mark.parametrize("seed", range(3))
def test_random_savepoints_match_a_model(db, crawler, seed):
    chance = random.Random(seed)
    levels = [set()]
    db.run("BEGIN")
    for _ in range(250):
        step = chance.choice(["insert"] * 3 + ["save", "save", "release", "undo"])
        if step == "insert":
            first = chance.randrange(4000)
            batch = urls(first, first + chance.choice([0, 5, 150]))
            expected = [not any(value in level for level in levels) for value in batch]
            assert db.column("SELECT bf_insert('seen', v) FROM unnest(%s) v", batch) == expected
            levels[-1].update(batch)
        elif step == "save":
            db.run(f"SAVEPOINT s{len(levels)}")
            levels.append(set())
        elif len(levels) > 1:
            depth = chance.randrange(1, len(levels))
            if step == "release":
                db.run(f"RELEASE s{depth}")
                levels[depth - 1:] = [set().union(*levels[depth - 1:])]
            else:
                db.run(f"ROLLBACK TO s{depth}")
                levels[depth:] = [set()]
    everything = urls(0, 4200)
    assert not any(crawler.has_each(everything))
    db.run("COMMIT")
    kept = set().union(*levels)
    assert crawler.has_each(everything) == [value in kept for value in everything]
