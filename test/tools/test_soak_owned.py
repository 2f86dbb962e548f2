"""A few seconds of the soak of owned filters, and proof that its checker can fail."""

import pytest

from harness import wait_until
from soak.owned.run import soak
from soak.owned.subjects import Subject

POSTGRES_SETTINGS = {"track_commit_timestamp": "on"}

KINDS_OF_FAULT = 20


@pytest.mark.once
def test_short_soak():
    report = soak(seed=1, faults=60, seconds=300, progress=print)
    assert report.violations == []
    assert report.faults.total() == 60
    assert len(+report.faults) == KINDS_OF_FAULT
    assert all(report.tally[work] for work in ("commits", "rollbacks", "savepoints",
                                               "published copies compared"))


def load(db, **options):
    subject = Subject("t", "bf_server", **options)
    subject.create(db)
    db.run("INSERT INTO t_ledger VALUES ('{1,2,3}');"
           " INSERT INTO t SELECT n, 0 FROM generate_series(1, 3) n"
           + ("" if subject.guarded else " WHERE bf_insert('t_seen', n::text)"))
    return subject


def problems(db, subject):
    db.run("BEGIN")
    found = subject.check(db)
    db.run("COMMIT")
    return found


@pytest.mark.parametrize("options", [{"guarded": False}, {}, {"exact": True}, {"ttl_seconds": 900}],
                         ids=["called", "guarded", "exact", "expiring"])
def test_checker_finds_what_is_planted(db, options):
    subject = load(db, **options)
    assert problems(db, subject) == []
    db.run("ALTER TABLE t DISABLE TRIGGER USER; INSERT INTO t VALUES ('2', 1), ('7', 1);"
           " INSERT INTO t_seen VALUES ('8'); INSERT INTO t_ledger VALUES ('{9}')")
    assert problems(db, subject) == [
        "t has 1 duplicates, such as [2]", "t has 1 lost rows, such as [9]",
        "t has 1 missing marks, such as [7]", "t has 1 stray marks, such as [8]"]


def test_checker_knows_that_a_deleted_key_is_free(db):
    subject = load(db, exact=True)
    db.run("DELETE FROM t WHERE key = '2'; INSERT INTO t_ledger VALUES ('{2}', true)")
    assert problems(db, subject) == []
    db.run("INSERT INTO t_ledger VALUES ('{2}')")
    assert problems(db, subject) == ["t has 1 lost rows, such as [2]"]


def test_checker_knows_that_an_expired_key_is_free(db):
    subject = load(db, ttl_seconds=0.2)
    wait_until(lambda: db.value("SELECT now() > max(pg_xact_commit_timestamp(xmin)) + '0.25 s'"
                                " FROM t"), "the keys to expire")
    db.run("INSERT INTO t_ledger VALUES ('{1,2}'); INSERT INTO t VALUES ('1', 0)")
    assert problems(db, subject) == ["t has 1 lost rows, such as [2]"]
