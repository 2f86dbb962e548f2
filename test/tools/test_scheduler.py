"""The runner of the suites misses no failure, and starts jobs in the order that it promises."""

from scheduler import Job, run_jobs


def shell(script, seconds=1, **more):
    return Job(script, ["sh", "-c", script], seconds, **more)


def test_every_kind_of_failure_counts():
    broken_build = shell("exit 2")
    jobs = [shell("echo ok 1; echo 'ok 2 # SKIP'; echo not ok 3"), shell("echo ok 1; kill $$"),
            broken_build, shell("echo ok 1", needs=broken_build), shell("true")]
    assert run_jobs(jobs, slots=3) == {"passed": 2, "skipped": 1, "failed": 3}


def test_longest_first_among_those_that_are_ready(tmp_path):
    def note(name, seconds, **more):
        return shell(f"echo {name} >> {tmp_path}/order", seconds, **more)

    build = note("build", 2)
    run_jobs([note("short", 1), note("longest", 9, needs=build), build, note("long", 5)], slots=1)
    assert (tmp_path / "order").read_text().split() == ["long", "build", "longest", "short"]
