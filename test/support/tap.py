"""A pytest plugin: with --tap, report in the Test Anything Protocol."""

import pytest


class TapReporter:
    def __init__(self):
        self.count = 0
        self.reports = []

    def pytest_runtest_logreport(self, report):
        self.reports.append(report)
        if report.when == "teardown":
            self.emit(report.nodeid, self.reports)
            self.reports = []

    def pytest_collectreport(self, report):
        if report.failed:
            self.emit(report.nodeid, [report])

    def pytest_sessionfinish(self):
        print(f"1..{self.count}")

    def emit(self, name, reports):
        """One line for a test's set-up, call and teardown together."""
        self.count += 1
        failures = [report for report in reports if report.failed]
        skipped = " # SKIP" if any(report.skipped for report in reports) else ""
        print(f"{'not ok' if failures else 'ok'} {self.count} - {name}{skipped}", flush=True)
        for failure in failures:
            for line in (failure.longreprtext + "\n" + failure.capstderr).splitlines():
                print(f"# {line}")


def pytest_addoption(parser):
    parser.addoption("--tap", action="store_true", help="report in TAP")


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    if config.getoption("tap"):
        config.pluginmanager.unregister(name="terminalreporter")
        config.pluginmanager.register(TapReporter())
