"""The Python client's batches, against what a crawler does with redis-py alone."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from redis import Redis

from bloomredis import Filter
from measure import Contender, Outcome, Run, Stopwatch, check, faster, race
from pipelines import redisbloom
from stage import Stage

FULL_VALUES = 200_000
BATCH = 1000
ERROR_RATE = 1e-9

# A call for each bit is so slow that it does only this share of the job.
BIT_BY_BIT_SHARE = 0.05

# Takes values, and says which of them were seen before.
Job = Callable[[Sequence[str]], list[bool]]


def offsets(value: str) -> list[int]:
    """The bits of bf_default, as crawlers work them out."""
    digest = hashlib.md5(value.encode()).hexdigest()
    found = []
    for seed in range(6):
        total = 0
        for character in digest:
            total += seed * total + ord(character)
        found.append(total & (2**30 - 1))
    return found


def in_batches(client: Any, command: str, key: str, values: Sequence[str]) -> list[int]:
    return [answer for first in range(0, len(values), BATCH)
            for answer in client.execute_command(command, key, *values[first:first + BATCH])]


def pair(names: tuple[str, str], values: list[str], empty: Callable[[], object], look_up: Job,
         claim: Job, sample: float = 1) -> tuple[Contender, Contender]:
    """A look-up and a claim of the values, in a filter that has every second one of them."""
    values = values[:2 * int(len(values) * sample / 2)]

    def contender(name: str, job: Job) -> Contender:
        def run() -> Run:
            empty()
            claim(values[::2])
            stopwatch = Stopwatch()
            with stopwatch.running():
                seen = job(values)
            check(name, sum(seen), range(len(values) // 2, len(values) // 2 + 10))
            return Run(stopwatch.seconds)

        return Contender(name, run, repeats=3, sample=sample)

    return contender(names[0], look_up), contender(names[1], claim)


def ours(stage: Stage, title: str, table: str, opened: Filter,
         values: list[str]) -> tuple[Contender, Contender]:
    return pair((f"`exists_many`, {title}", f"`claim_many`, {title}"), values,
                lambda: stage.db.run(f"TRUNCATE {table}; INSERT INTO {table} VALUES ('first')"),
                opened.exists_many, lambda some: [not new for new in opened.claim_many(some)])


def bit_by_bit(stage: Stage, client: Any, values: list[str]) -> tuple[Contender, Contender]:
    return pair(
        ("`GETBIT` for each bit", "`SETBIT` for each bit"), values,
        lambda: stage.db.run("TRUNCATE bf_default; INSERT INTO bf_default VALUES ('first')"),
        lambda some: [all([client.getbit("bloomfilter0", bit) for bit in offsets(value)])
                      for value in some],
        lambda some: [all([client.setbit("bloomfilter0", bit, 1) for bit in offsets(value)])
                      for value in some], BIT_BY_BIT_SHARE)


def native(stage: Stage, values: list[str]) -> list[Contender]:
    module = redisbloom(stage)
    if not module:
        return []
    client, key = module.scratch_key()

    def empty() -> None:
        client.unlink(key)
        client.execute_command("BF.RESERVE", key, ERROR_RATE, len(values))

    empty()
    opened = Filter(client, key)
    return [*pair(("redis-py, `BF.MEXISTS`", "redis-py, `BF.MADD`"), values, empty,
                  lambda some: [bool(old) for old in in_batches(client, "BF.MEXISTS", key, some)],
                  lambda some: [not new for new in in_batches(client, "BF.MADD", key, some)]),
            *pair(("`exists_many`, native", "`claim_many`, native"), values, empty,
                  opened.exists_many, lambda some: [not new for new in opened.claim_many(some)])]


def batches(stage: Stage) -> Outcome:
    values = [f"https://example.org/catalog/items/{number:09}.html"
              for number in range(max(stage.scaled(FULL_VALUES), BATCH))]
    client = Redis.from_url(stage.redis.url)
    stage.db.run("SELECT bf_create('python_sized', %s, %s, key => 'python_sized')",
                 len(values), ERROR_RATE)
    default = ours(stage, "`bf_default`", "bf_default", Filter(client), values)
    sized = ours(stage, "sized", "python_sized", Filter(client, "python_sized"), values)
    single = bit_by_bit(stage, client, values)
    contenders = race("python", *default, *single, *sized, *native(stage, values))
    stage.db.run("TRUNCATE bf_default; SELECT bf_drop('python_sized')")
    return Outcome(f"{len(values):,} URLs, half of them seen", contenders,
                   [faster(batch, bits, bits.name, 10) for batch, bits in zip(default, single)])
