"""With ttl_from 'first', a value that is offered again and again still expires."""

import time

import pytest

from checks import refused
from harness import wait_until

TTL = 0.4
FIRST = "ALTER FOREIGN TABLE due OPTIONS (ADD ttl_from 'first')"

# Each offers one URL, and returns a row if that was new.
OFFERS = {
    "insert": "SELECT WHERE bf_insert('due', 'a')",
    "claim": "SELECT WHERE bf_claim('due', 'a')",
    "array": "SELECT WHERE true = ANY (bf_insert_many('due', '{a,a}'))",
    "trigger": "INSERT INTO queue VALUES ('a') RETURNING url",
}


def create(db, function, ttl=TTL):
    db.run(f"SELECT {function}('due', 100, ttl => '{ttl} s')")
    db.run("CREATE TABLE queue (url text); CREATE TRIGGER dedup BEFORE INSERT ON queue"
           " FOR EACH ROW EXECUTE FUNCTION bf_dedup('due', 'url')")


@pytest.fixture(params=["bf_create", "bf_create_owned"])
def function(request):
    return request.param


@pytest.mark.parametrize("offer", OFFERS.values(), ids=OFFERS)
def test_a_value_is_new_again_after_its_ttl(db, function, offer):
    create(db, function)
    db.run(FIRST)
    start = time.time()
    assert db.rows(offer)
    wait_until(lambda: db.rows(offer), "the value to be new again")
    assert time.time() - start >= TTL


def test_a_load_restarts_nothing(db, function):
    """Of two values of one age, the one that is loaded again expires with the other."""
    def both_seen():
        return db.row("SELECT bf_exists('due', 'loaded'), bf_exists('due', 'left')")

    def stayed_in_step():
        db.run("TRUNCATE due")
        db.run("INSERT INTO due VALUES ('loaded'), ('left')")
        time.sleep(TTL / 2)
        db.run("INSERT INTO due VALUES ('loaded')")
        in_time = all(both_seen())
        wait_until(lambda: not both_seen()[1], "the other value to expire")
        assert not in_time or not any(both_seen())
        return in_time

    create(db, function)
    db.run(FIRST)
    wait_until(stayed_in_step, "a try that the machine is quick enough for")


def test_bad_options(db):
    db.run("SELECT bf_create('due', 100), bf_create_classic('flat', 'flat')")
    refused(db, "22023", FIRST)
    refused(db, "22023", "ALTER FOREIGN TABLE due OPTIONS (ADD ttl '1 day', ADD ttl_from 'x')")
    refused(db, "HV00D", FIRST.replace("due", "flat"))
