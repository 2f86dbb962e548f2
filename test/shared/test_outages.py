"""on_error 'pass': ingestion goes on, cheaply and quietly, and recovers by itself."""

import time

import pytest

from checks import counting, refused
from deployments import count, create_filter, create_server, values
from harness import Cluster, Fault, wait_until

HANG_TIMEOUT = "500ms"

# Long enough for several tries at Redis, which come at least SHORTEST_PAUSE apart.
OUTAGE_SECONDS = 1.2
SHORTEST_PAUSE = 0.25


def create_passing(db, url, layout):
    """Filter `f`, holding the values 1 to 100."""
    create_server(db, url=url)
    create_filter(db, layout, on_error="pass")
    assert count(db, "bf_insert", 1, 100) == 100


def ingest(db, timeout="60s"):
    """Commit one new value at a time through the outage. Returns the last, and the warning."""
    db.run("SET bloomredis.timeout = %s", timeout)
    with counting(db) as change:
        assert count(db, "bf_insert", 101, 200) == 100
        start, last = time.monotonic(), 200
        while time.monotonic() - start < OUTAGE_SECONDS:
            last += 1
            assert count(db, "bf_insert", last, last) == 1
            time.sleep(0.002)
    db.run("RESET bloomredis.timeout")
    (warning,) = db.notices()
    assert change["outages"] == 1
    assert change["marks_unsent"] == last - 100
    return last, warning


def recover(db, last):
    def resent():
        db.run("SELECT bf_exists('f', 'x')")
        return db.stats()["marks_unsent"] == 0

    wait_until(resent, "the marks to be sent", seconds=90)
    assert count(db.another(), "bf_exists", 1, last + 100) == last
    assert db.notices() == []


@pytest.mark.parametrize("layout", ["classic", "sized"])
def test_down_then_back_then_down_again(db, redis, layout):
    create_passing(db, redis.url, layout)
    redis.client.save()
    redis.kill()
    last, warning = ingest(db)
    assert "letting every row through" in warning and "could not connect" in warning
    redis.start()
    recover(db, last)

    redis.kill()
    with counting(db) as change:
        assert count(db, "bf_exists", 1, 50) == 0
        assert count(db, "bf_claim", 1, 50) == 50
    assert change["rows_passed"] == 100
    assert len(db.notices()) == 1


def test_hung_redis_is_tried_by_the_clock_not_by_the_row(db, redis):
    create_passing(db, redis.url, "sized")
    connections = redis.client.info()["total_connections_received"]
    redis.pause()
    start = time.monotonic()
    last, warning = ingest(db, HANG_TIMEOUT)
    assert count(db, "bf_exists", 1, 200_000) == 0
    most_tries = (time.monotonic() - start) / SHORTEST_PAUSE
    assert "timed out" in warning
    redis.resume()
    assert redis.client.info()["total_connections_received"] - connections <= most_tries
    recover(db, last)


def test_full_redis_still_answers_lookups(db, redis):
    create_passing(db, redis.url, "sized")
    redis.client.config_set("maxmemory", 1)
    last, warning = ingest(db)
    assert "not recording new values" in warning
    assert count(db, "bf_exists", 1, 200) == 100
    redis.client.config_set("maxmemory", 0)
    recover(db, last)


def test_redis_that_holds_up_only_writes(db, redis):
    create_passing(db, redis.url, "classic")
    redis.client.execute_command("CLIENT PAUSE 600000 WRITE")
    ingest(db, HANG_TIMEOUT)
    wait_until(lambda: count(db, "bf_exists", 1, 200) == 100, "look-ups to resume")


def test_one_lost_block_is_one_outage_that_a_rebuild_ends(db, redis):
    create_server(db, url=redis.url)
    db.run("SELECT bf_create('f', 3e5, key => 'f', server => 's', on_error => 'pass')")
    redis.client.delete(*redis.client.keys("f:*:1"))
    _, warning = ingest(db)
    assert "lost its data" in warning

    db.another().run(f"BEGIN; TRUNCATE f; INSERT INTO f {values(1, 50)}; COMMIT")
    wait_until(lambda: count(db, "bf_exists", 1, 200) == 50, "look-ups to resume")
    assert db.stats()["marks_unsent"] == 0


def test_one_hung_node_of_a_cluster_is_one_outage(db):
    with Cluster("--cluster-node-timeout", "600000") as cluster:
        create_passing(db, cluster.url, "classic")
        hung = cluster.owner("bf:f0")
        hung.pause()
        last, _ = ingest(db, HANG_TIMEOUT)
        hung.resume()
        recover(db, last)


def test_rolled_back_values_are_not_sent_on_recovery(db, redis):
    create_passing(db, redis.url, "classic")
    redis.client.save()
    redis.kill()
    db.run("BEGIN")
    assert count(db, "bf_insert", 111, 120) == 10
    assert count(db, "bf_insert", 111, 130) == 10
    db.run("ROLLBACK")
    assert count(db, "bf_claim", 101, 110) == 10
    assert len(db.notices()) == 1
    redis.start()
    recover(db, 110)


def test_session_that_began_in_the_outage_keeps_its_marks_through_a_relapse(db, redis):
    create_passing(db, redis.url, "sized")
    redis.client.save()
    redis.kill()
    late = db.another()
    assert count(late, "bf_insert", 101, 110) == 10
    redis.start()
    redis.client.config_set("maxmemory", 1)
    wait_until(lambda: count(late, "bf_exists", 1, 100) == 100, "look-ups to resume")
    assert count(late, "bf_insert", 111, 120) == 10
    redis.client.config_set("maxmemory", 0)
    late.notices()
    recover(late, 120)


def test_what_does_not_pass(db, redis):
    create_passing(db, redis.url, "counting")
    redis.client.config_set("requirepass", "new")
    redis.client.execute_command("CLIENT KILL TYPE normal")
    refused(db, "28P01", "SELECT bf_exists('f', 'x')")
    redis.pause()
    assert db.error("SET statement_timeout = 100; SELECT bf_exists('f', 'x')").pgcode == "57014"
    redis.kill()
    refused(db, "08006", "SELECT bf_count('f', 'x')")
    refused(db, "08001", "TRUNCATE f")


def test_redis_that_comes_back_empty_is_announced_once_more(db, redis):
    create_passing(db, redis.url, "sized")
    redis.kill()
    assert "Start Redis" in ingest(db)[1]
    redis.start()
    warnings = []
    wait_until(lambda: count(db, "bf_exists", 1, 1) or warnings.extend(db.notices()) or warnings,
               "a second warning")
    time.sleep(2 * SHORTEST_PAUSE)
    assert count(db, "bf_exists", 1, 1) == 0
    (warning,) = warnings + db.notices()
    assert "Rebuild it" in warning and db.stats()["outages"] == 1


def test_the_error_of_a_parallel_worker_is_not_an_outage(db, proxy):
    db.run("SELECT bf_create('remote', 1000, on_error => 'pass');"
           " CREATE TABLE numbers AS SELECT generate_series(1, 10) n")
    # The worker fails, with the SQLSTATE of a lost filter, once the leader is waiting for Redis.
    db.run("""
        CREATE FUNCTION fail_in_worker(leader integer) RETURNS boolean PARALLEL SAFE COST 1e6
        LANGUAGE plpgsql AS $$ BEGIN
            IF pg_backend_pid() = leader THEN PERFORM pg_sleep(0.1); RETURN true; END IF;
            WHILE (SELECT wait_event_type IS DISTINCT FROM 'Extension'
                   FROM pg_stat_activity WHERE pid = leader) LOOP
                PERFORM pg_sleep(0.01), pg_stat_clear_snapshot();
            END LOOP;
            RAISE object_not_in_prerequisite_state USING MESSAGE = 'from the worker';
        END $$;
        INSERT INTO numbers SELECT generate_series(1, 2000);
        SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0;
        SET bloomredis.timeout = '30s'""")
    proxy.inject(Fault("stall", b"GETRANGE"))

    error = db.error("SELECT bf_exists('remote', n::text) FROM numbers WHERE fail_in_worker(%s)",
                     db.pid)

    assert error.diag.message_primary == "from the worker"
    assert db.notices() == [] and db.stats()["outages"] == 0
