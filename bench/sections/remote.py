"""Look-ups whose speed depends on the way to Redis: a large filter, one value, or a cluster."""

import math
import re

from footprint import SLOWLOG_OPTIONS, Watch
from harness import Cluster, LatencyProxy
from measure import MB, Contender, Outcome, Run, Stopwatch, Target, faster, progress, race, within
from pipelines import redisbloom, send
from stage import Stage
from statements import AUTOMATIC, READ_AHEAD, ROUND_TRIPS, lookup

LARGE_LOOKUPS = 20_000
GIGABYTE_CAPACITY = 180_000_000
BILLION = 1_000_000_000
PROXY_SECONDS = 0.001
PROXY_SAMPLE = 200
PGBENCH_STATEMENTS = 5000


def large(stage: Stage) -> Outcome:
    many, few = stage.batch, stage.candidates(stage.scaled(LARGE_LOOKUPS))
    capacity = stage.scaled(GIGABYTE_CAPACITY)
    sized = stage.fill(stage.create_filter("large_sized", capacity))
    classic = "large_classic"
    stage.db.run("SELECT bf_create_classic(%s, 'large', blocks => 8, bits => %s)", classic,
                 30 + round(math.log2(stage.scale)))
    stage.fill(classic)
    module = redisbloom(stage, capacity)
    rival_many, rival_few = (
        module.lookup(table, f"RedisBloom, {table.rows:,}") if module else None
        for table in (many, few))

    with LatencyProxy(stage.redis.port, PROXY_SECONDS) as proxy:
        distant = {"bloomredis.url": proxy.url}
        few_sized, few_classic, far, far_per_row = fetching = [
            lookup(stage, f"{title}, {few.rows:,}", name, few, settings=settings, most_rows=most)
            for title, name, settings, most in [
                ("Sized, no copy", sized, READ_AHEAD, None),
                ("Classic, no copy", classic, READ_AHEAD, None),
                ("Sized, no copy, 1 ms away", sized, {**READ_AHEAD, **distant}, None),
                ("A round trip a row, 1 ms away", sized, {**ROUND_TRIPS, **distant}, PROXY_SAMPLE)]]
        contenders = race("large", *fetching, rival_few)
    many_sized, many_classic = (lookup(stage, f"{title}, {many.rows:,}", name, many)
                                for title, name in [("Sized", sized), ("Classic", classic)])
    contenders += race("large", many_sized, many_classic, rival_many)
    job = (f"Look-ups in a sized filter of {stage.filter_bytes(sized) / MB:,.0f} MB and a classic"
           f" one of {stage.filter_bytes(classic) / MB:,.0f} MB, with {stage.seen_rows:,} URLs")
    stage.drop_filters(sized, classic)
    if module:
        module.drop()
    return Outcome(job, contenders, [
        faster(many_sized, rival_many, "`BF.MEXISTS`", 4),
        faster(many_classic, rival_many, "`BF.MEXISTS`", 2),
        faster(few_sized, rival_few, "`BF.MEXISTS`", 0.7),
        faster(few_classic, rival_few, "`BF.MEXISTS`", 0.7),
        faster(far, far_per_row, "a round trip a row", 100),
    ])


def billion(stage: Stage) -> Outcome:
    table = stage.batch
    capacity = stage.scaled(BILLION)
    name = stage.create_filter("billion", capacity)
    progress(f"loading {capacity:,} values")
    loading, auditing = Stopwatch(), Stopwatch()
    with loading.running():
        stage.db.run(f"BEGIN; TRUNCATE {name}; {stage.load_sql(name)} UNION ALL SELECT"
                     f" generate_series(1, {capacity - stage.seen_rows})::text; COMMIT")
    with auditing.running():
        ours = lookup(stage, "Look-ups", name, table)
    small = lookup(stage, f"Look-ups among {stage.seen_rows:,}", stage.sized, table)
    contenders = [Contender(title, ours.run, runs=[Run(stopwatch.seconds)]) for title, stopwatch
                  in [("Loading it", loading), ("The first look-ups", auditing)]]
    contenders += race("billion", ours, small)
    job = (f"{table.rows:,} look-ups among {capacity:,} values, in"
           f" {stage.filter_bytes(name) / MB:,.0f} MB")
    stage.drop_filters(name)
    return Outcome(job, contenders, [within(ours, small, "the small filter", 2)])


def pgbench(stage: Stage, name: str, expression: str, statements: int) -> Contender:
    """The time for one prepared statement. pgbench fails unless the expression is true."""
    script = f"SELECT {expression} AS ok \\gset\n\\if not :ok\nSELECT 1 / 0;\n\\endif\n"
    url = stage.db.value(f"SELECT url FROM {stage.seen.name} LIMIT 1")

    def run() -> Run:
        output = stage.postgres.run("pgbench", "--no-vacuum", "--protocol=prepared", "--file=-",
                                    f"--transactions={statements}", f"--define=url={url}",
                                    stdin=script)
        return Run(1 / float(re.findall(r"tps = ([\d.]+)", output)[-1]))

    return Contender(name, run)


def single(stage: Stage) -> Outcome:
    count = stage.scaled(PGBENCH_STATEMENTS)
    pings = stage.file(stage.candidates(count))
    empty = pgbench(stage, "Empty statement", "true", count)
    ping = Contender("Bare Redis round trip",
                     lambda: Run(send(stage.redis.url, pings, "PING")[0] / count))
    ours = [pgbench(stage, title, f"bf_exists('{name}', :url::text)", count) for title, name in
            [("Sized filter", stage.sized), ("Default classic filter", stage.classic)]]
    watch = Watch(stage.connect({}), [stage.redis])
    with watch:
        contenders = race("single", empty, ping, *ours)
    return Outcome("One look-up a statement, under pgbench", contenders, [
        Target(f"{each.name}: time over an empty statement and a round trip",
               each.seconds / (empty.seconds + ping.seconds), "at most", 1.2) for each in ours
    ], slowest=watch.footprint.slowest)


def cluster(stage: Stage) -> Outcome:
    table = stage.batch
    with Cluster(*SLOWLOG_OPTIONS) as servers:
        stage.db.run("CREATE SERVER cluster FOREIGN DATA WRAPPER bloomredis OPTIONS (url %s)",
                     servers.url)
        spread = stage.fill(stage.create_filter("spread", stage.seen_rows, "server => 'cluster'"))
        shares = [sum(map(node.client.strlen, node.client.keys())) for node in servers.nodes]
        pairs = [
            (lookup(stage, f"Three primaries, {how}", spread, table, settings=settings,
                    most_rows=most_rows, servers=servers.nodes),
             lookup(stage, f"One node, {how}", stage.sized, table, settings=settings,
                    most_rows=most_rows))
            for how, settings, most_rows in [("automatic", AUTOMATIC, None),
                                             ("read-ahead", READ_AHEAD, table.rows // 20)]]
        contenders = race("cluster", *(contender for pair in pairs for contender in pair))
        stage.drop_filters(spread)
    even = sum(shares) / len(shares)
    return Outcome(f"{table.rows:,} look-ups against {stage.seen_rows:,} URLs", contenders, [
        Target("A primary's bytes: furthest from an even share",
               max(abs(share / even - 1) for share in shares) * 100, "at most", 10, "%"),
        *(faster(three, one, "one node", 0.8) for three, one in pairs),
    ])
