"""Reading query plans."""

READ_AHEAD = "Bloom Read-Ahead"
NO_COPIES = "SET bloomredis.cache_size = 0"
PARALLEL = ("SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;"
            " SET min_parallel_table_scan_size = 0")


def nodes(plan):
    yield plan
    for child in plan.get("Plans", []):
        yield from nodes(child)


def plan_nodes(db, query, options="VERBOSE"):
    (explained,) = db.value(f"EXPLAIN (FORMAT JSON, {options}) {query}")
    return list(nodes(explained["Plan"]))


def read_ahead_nodes(db, query, options="VERBOSE"):
    return [node for node in plan_nodes(db, query, options)
            if node.get("Custom Plan Provider") == READ_AHEAD]
