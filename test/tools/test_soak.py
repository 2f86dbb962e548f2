"""A few seconds of `make soak`."""

import pytest

from soak.failover import run as failover
from soak.shared.run import soak


def test_short_soak():
    report = soak(seed=1, faults=100, seconds=300, say=print)
    assert report.violations == []
    assert report.faults.total() == 100
    assert {"kill at commit", "rewind", "clone by back-up", "failover"} <= set(+report.faults)
    assert all(report.tally[work] for work in ("values committed", "values aborted", "claims won"))


@pytest.mark.once
def test_short_soak_under_failovers():
    report = failover.soak(seed=1, faults=30, seconds=300, progress=print)
    assert report.violations == []
    assert report.faults.total() == 30
    assert all(report.tally[work] for work in ("truncations", "rows deleted",
                                               "rows rightly skipped"))
