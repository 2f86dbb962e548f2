"""What the tests of merging, exporting, counting and forgetting share. Also a pytest plugin."""

import pytest

from checks import URL, data_keys
from harness import Cluster

# Calls that make a filter, given its name and any further arguments.
SHAPES = {
    "fixed": "bf_create('{0}', 20000, 1e-6, growth => false{1})",
    "growing": "bf_create('{0}', 20000, 1e-6{1})",
    "counting": "bf_create('{0}', 20000, 1e-6, counting => true{1})",
    "window": "bf_create('{0}', 20000, 1e-6, ttl => '1000 days'{1})",
    "classic": "bf_create_classic('{0}', '{0}', blocks => 3, bits => 22{1})",
    "keyed": "bf_create_keyed('{0}', 'keyed', 100000, 1e-6{1})",
}


@pytest.fixture(scope="module")
def lasting_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(params=["node", "cluster"])
def nodes(request, db, redis):
    """Runs a test with bf_server as one Redis and as a cluster, and gives its primaries."""
    if request.param == "node":
        return [redis]
    cluster = request.getfixturevalue("lasting_cluster")
    cluster.flush()
    db.run(f"SET bloomredis.url = %s; ALTER DATABASE {db.database} SET bloomredis.url = %s",
           cluster.url, cluster.url)
    return cluster.nodes


@pytest.fixture
def far(db, redis):
    """Creates the server `far`, in another database of `redis`, and gives a client for it."""
    db.run("CREATE SERVER far FOREIGN DATA WRAPPER bloomredis OPTIONS (url %s)", f"{redis.url}/1")
    return redis.connect(1)


def create(db, shape, name, server="bf_server"):
    db.run("SELECT " + SHAPES[shape].format(name, f", server => '{server}'"))


def load(db, name, first, last):
    db.run(f"INSERT INTO {name} SELECT {URL} FROM generate_series({first}, {last}) n")


def seen(db, name, first, last):
    """Those of the numbers whose URLs the filter has."""
    return set(db.column(f"SELECT n FROM generate_series({first}, {last}) n"
                         f" WHERE bf_exists('{name}', {URL})"))


def numbers(first, last):
    return set(range(first, last + 1))


def pass_slice(redis, key):
    """Make a quarter of the ttl pass, by moving the slices back in the definition."""
    lines = [line.split() for line in redis.client.get(key).decode().splitlines()]
    for words in lines:
        if words[0] == "layer":
            words[2] = str(int(words[2]) - 1)
    redis.client.set(key, "".join(" ".join(words) + "\n" for words in lines))


def contents(nodes):
    """Each key with its value, and whether it expires."""
    return {key: (node.client.get(key), node.client.pttl(key) > 0)
            for node in nodes for key in data_keys(node.client)}


def lasting_keys(nodes):
    return {key for key, (_, expires) in contents(nodes).items() if not expires}


def is_as_before(nodes, before):
    """Leased keys aside: a backend waits only briefly to remove them, and Redis may be slow."""
    return before == {key: found for key, found in contents(nodes).items()
                      if key in before or not found[1]}


def leaves_no_key(nodes, action):
    """For the same reason, this allows a few tries."""
    def attempt():
        before = contents(nodes).keys()
        action()
        return contents(nodes).keys() <= before
    return any(attempt() for _ in range(10))


def cells(db, name):
    """What a filter's exported parts hold, without their random ids."""
    parts = [bytes(part) for part in db.column("SELECT bf_export(%s)", name)]
    return [(part[7], part[40 + int.from_bytes(part[32:36], "big")
                           + int.from_bytes(part[36:40], "big"):-8]) for part in parts]


class Ledger:
    """A model that is committed and rolled back along with a session's transaction."""

    def __init__(self, db, chance, state):
        self.db, self.chance, self.state = db, chance, state
        self.saved = []

    def step(self):
        """Perhaps begin or end a transaction or a savepoint."""
        choice = self.chance.random()
        if choice < 0.3:
            self.db.run(f"SAVEPOINT s{len(self.saved)}" if self.saved else "BEGIN")
            self.saved.append(self.state.copy())
        elif choice < 0.7 and self.saved:
            depth = self.chance.randrange(len(self.saved))
            if choice < 0.5:
                self.db.run(f"ROLLBACK TO s{depth}; RELEASE s{depth}" if depth else "ROLLBACK")
                self.state = self.saved[depth]
            else:
                self.db.run(f"RELEASE s{depth}" if depth else "COMMIT")
            del self.saved[depth:]

    @property
    def committed(self):
        return self.saved[0] if self.saved else self.state
