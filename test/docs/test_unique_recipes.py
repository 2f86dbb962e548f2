"""The recipes for bf_unique in docs/recipes.md, run as they are printed, do what they are for."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from examples import RECIPES, Reader, blocks
from guarded import start_blocked
from harness import wait_until

CONSUMERS = 4
DELIVER = "INSERT INTO messages SELECT 'app', unnest(%s) RETURNING sequence"


@pytest.fixture
def reader(postgres, db, redis):
    return Reader(postgres, db, redis)


def test_consumers_that_race_and_fail_handle_each_message_once(db, reader):
    def consume(seed):
        chance = random.Random(seed)
        queue, handled = chance.sample(range(600), 600), []
        with db.another() as consumer:
            while queue:
                consumer.run("BEGIN")
                new = consumer.column(DELIVER, sorted(queue[:30]))
                if chance.random() < 0.3:
                    consumer.run("ROLLBACK")
                else:
                    consumer.run("COMMIT")
                    handled += new
                    del queue[:30]
        return handled

    reader.follow(RECIPES["An at-least-once stream"])
    with ThreadPoolExecutor(CONSUMERS) as pool:
        handled = sum(pool.map(consume, range(CONSUMERS)), [])
    stored = db.column("SELECT sequence FROM messages WHERE producer = 'app' ORDER BY 1")
    assert sorted(handled) == stored == list(range(600))
    db.run("DELETE FROM messages")
    assert db.column(DELIVER, [599, 600]) == [600]


def test_a_message_is_forgotten_after_the_window_though_it_keeps_coming(db, reader):
    (recipe,) = blocks(RECIPES["An at-least-once stream"])
    reader.run(recipe.split("INSERT")[0].replace("7 days", "600 ms"))
    started = db.value("SELECT clock_timestamp()")
    assert db.column(DELIVER, [1]) == [1]
    wait_until(lambda: db.column(DELIVER, [1]), "the message to be forgotten")
    assert db.value("SELECT clock_timestamp() - %s >= '600 ms'", started)


def test_two_partitions_race_for_one_key(db, reader):
    reader.follow(RECIPES["An upsert across partitions"])
    db.run("SELECT bf_unique('totals', 'account', on_duplicate => 'error')")
    db.run("BEGIN; INSERT INTO totals VALUES ('bob', '2026-06-01')")
    with db.another() as rival:
        waiting = start_blocked(db, rival, "INSERT INTO totals VALUES ('bob', '2030-06-01')")
        db.run("COMMIT")
        assert waiting.exception().pgcode == "23505"
    db.run("CALL bf_rebuild('totals_seen')")
    assert db.error("INSERT INTO totals VALUES ('ann', '2030-06-01')").pgcode == "23505"


def test_a_dry_run_lists_the_rows_that_the_real_one_drops(db):
    def load():
        db.run("TRUNCATE signups, signup_rejects")
        db.copy("COPY signups FROM STDIN", "".join(rows))
        return (set(db.column("SELECT form FROM signups")),
                set(db.column("SELECT data ->> 'form' FROM signup_rejects")))

    chance = random.Random(1)
    rows = [f"{chance.choice('uU')}{chance.randrange(200)}@example.org\t{n}\n" for n in range(500)]
    guard = "SELECT bf_unique('signups', 'lower(email)', false, %s, 'signup_rejects')"
    db.run("CREATE TABLE signups (email text, form text)")
    db.run(guard, "keep")
    everything, foretold = load()
    db.run(guard, "skip")
    assert load() == (everything - foretold, foretold)
    assert len(everything) == 500
    assert len(everything - foretold) == len({row.split()[0].lower() for row in rows})


def test_the_migration_and_its_reverse_can_be_repeated(db, reader):
    setup, forward, backward = blocks(RECIPES["ORMs and migrations"])
    reader.run(setup)
    db.run("INSERT INTO accounts (email) VALUES ('a')")
    for steps in ([forward, forward], [backward, backward, "ALTER TABLE accounts ALTER email"
                                       " TYPE varchar(99)", forward]):
        for step in steps:
            db.run(step)
        assert db.column("SELECT filter::text FROM bf_unique_keys()") == ["accounts_seen"]
        assert db.error("INSERT INTO accounts (email) VALUES ('A')").pgcode == "23505"
    db.run(backward)
    assert db.run("INSERT INTO accounts (email) VALUES ('A')") == 1
    assert db.value("SELECT to_regclass('accounts_seen_storage')") is None


def test_swaps_leave_one_filter_that_knows_only_the_new_table(db):
    """As dbt does it, with bf_unique in a post_hook."""
    db.run("CREATE TABLE clicks AS SELECT 1000 AS click_id; SELECT bf_unique('clicks', 'click_id')")
    for _ in range(3):
        db.run("""CREATE TABLE clicks__dbt_tmp AS SELECT generate_series(1, 100) AS click_id;
                  ALTER TABLE clicks RENAME TO clicks__dbt_backup;
                  ALTER TABLE clicks__dbt_tmp RENAME TO clicks;
                  SELECT bf_unique('clicks', 'click_id')""")
        db.run("DROP TABLE clicks__dbt_backup CASCADE")
        assert db.column("INSERT INTO clicks VALUES (1), (1000) RETURNING click_id") == [1000]
        assert db.rows("SELECT relation::text, state FROM bf_status WHERE kind = 'owned'") == [
            ("clicks", "ok")]
    db.run("BEGIN; DELETE FROM clicks WHERE click_id > 90")
    assert db.run("INSERT INTO clicks SELECT generate_series(81, 110)") == 20
    db.run("COMMIT")


def test_racing_upserts_lose_no_amount(db, reader):
    def add(year):
        with db.another() as session:
            for account in range(40):
                session.run("SELECT add_to(%s, %s, 1)", str(account), f"{year}-06-01")

    reader.follow(RECIPES["An upsert across partitions"])
    with ThreadPoolExecutor(CONSUMERS) as pool:
        list(pool.map(add, range(2025, 2025 + CONSUMERS)))
    assert db.column("SELECT amount FROM totals WHERE account <> 'ann'") == [CONSUMERS] * 40


def test_a_job_that_links_to_itself_is_done_once(db, reader):
    reader.follow(RECIPES["A queue that remembers"])
    assert db.run("WITH done AS (DELETE FROM jobs RETURNING url)"
                  " INSERT INTO jobs SELECT unnest(ARRAY[url, 'a.org', 'c.org']) FROM done") == 1
