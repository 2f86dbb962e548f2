"""The tables under test: one for each kind of shared filter on each server."""

from dataclasses import dataclass

from harness import Session

TTL_SECONDS = 2

# At these rates a false positive in a soak is less likely than one in a thousand.
SIZED_SHAPES = {
    "growing": "capacity => 20, error_rate => 1e-11",
    "counting": "capacity => 1000, error_rate => 1e-11, counting => true",
    "expiring": f"capacity => 1000, error_rate => 1e-11, ttl => '{TTL_SECONDS} s'",
}
CLASSIC_SHAPE = "blocks => 4, bits => 18, seeds => '{2,4,6,10,12,16,18,22,28,30}', hashes => 10"


@dataclass(frozen=True)
class Server:
    """One that `waits` has wait_replicas set to all of its replicas, and so may lose no write."""

    deployment: str
    waits: bool = False

    @property
    def name(self) -> str:
        return f"safe_{self.deployment}" if self.waits else self.deployment

    def create(self, db: Session, url: str) -> None:
        waiting = ", wait_replicas '1'" * self.waits
        db.run(f"CREATE SERVER {self.name} FOREIGN DATA WRAPPER bloomredis"
               f" OPTIONS (url %s{waiting})", url)


@dataclass(frozen=True)
class Subject:
    kind: str
    server: Server

    @property
    def table(self) -> str:
        return f"{self.kind}_{self.server.name}"

    @property
    def filter(self) -> str:
        return f"{self.table}_seen"

    def create(self, db: Session) -> None:
        place = f"key => '{self.filter}', server => '{self.server.name}'"
        db.run(f"CREATE TABLE {self.table} (key text)")
        if self.kind == "classic":
            db.run(f"SELECT bf_create_classic('{self.filter}', {CLASSIC_SHAPE}, {place});"
                   f"CREATE TRIGGER dedup BEFORE INSERT ON {self.table}"
                   f" FOR EACH ROW EXECUTE FUNCTION bf_dedup('{self.filter}', 'key')")
        else:
            db.run(f"SELECT bf_dedup_table('{self.table}', 'key', {SIZED_SHAPES[self.kind]},"
                   f" {place})")


SERVERS = (Server("single"), Server("sentinel"), Server("sentinel", waits=True),
           Server("cluster"), Server("cluster", waits=True))
SUBJECTS = tuple(Subject(kind, server) for kind in ("classic", *SIZED_SHAPES) for server in SERVERS)
