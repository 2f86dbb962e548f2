"""Write results into bench/results.md, a section at a time, and draw the manual's charts."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from chart import bar_chart, batch_chart
from harness import ROOT
from measure import Outcome
from pipelines import redisbloom
from report import section_text
from stage import Stage

PAGE = ROOT / "bench" / "results.md"

# For the sections that have a chart: its file in docs/, and what draws it.
CHARTS = {"lookup": ("performance.svg", bar_chart),
          "plain": ("performance-plain.svg", batch_chart),
          "batches": ("performance-guard.svg", batch_chart)}


def machine_text(stage: Stage) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    module = redisbloom(stage)
    return (f"{os.cpu_count()} cores ({models[0] if models else os.uname().machine}),"
            f" {gigabytes:.0f} GB of memory;"
            f" PostgreSQL {stage.db.value('SHOW server_version').split()[0]},"
            f" Redis {stage.redis.client.info()['redis_version']},"
            f" {f'RedisBloom {module.version}' if module else 'no RedisBloom'}.")


def replace_block(page: str, name: str, content: str) -> str:
    opening, closing = f"<!-- bench {name} -->\n", "<!-- end -->"
    start = page.index(opening) + len(opening)
    return f"{page[:start]}\n{content}\n\n{page[page.index(closing, start):]}"


def record(machine: str, outcomes: Mapping[str, Outcome]) -> None:
    page = replace_block(PAGE.read_text(encoding="utf-8"), "machine", machine)
    for name, outcome in outcomes.items():
        page = replace_block(page, name, section_text(outcome))
        if name in CHARTS:
            file, draw = CHARTS[name]
            (ROOT / "docs" / file).write_text(draw(outcome), encoding="utf-8")
    PAGE.write_text(page, encoding="utf-8")
