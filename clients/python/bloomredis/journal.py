"""The requests that spiders have taken on and not finished, and which spiders are running.

Two hashes lie beside the filter. <key>:requests maps a fingerprint to a tag and the request, and
<key>:spiders maps the id of each run of a spider to the time when its lease ends. Only one run
can create a request's entry, so only one fetches it. When that run has ended or its lease has
lapsed, another takes the entry over by compare-and-set.

If a lease lapses under a spider that is still running, pages are fetched twice. None is lost.
"""

import hashlib
import secrets
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from .transport import BlockingTransport, Client, Command, finish, script

ENTRIES_PER_SCAN = 200
POLL_PAUSE = 0.1

TAG_BYTES = 33

# ARGV: the field, the tag that it must have (or none, for a new field), and the new entry.
# Returns nothing on success, or else the entry's tag and the first byte of its request.
TAKE = f"""
local entry = redis.call('HGET', KEYS[1], ARGV[1]) or ''
if entry:sub(1, {TAG_BYTES}) ~= ARGV[2] then return entry:sub(1, {TAG_BYTES} + 1) end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
"""

# ARGV: the field, and the new tag.
RETAG = f"""
local entry = redis.call('HGET', KEYS[1], ARGV[1])
if entry then redis.call('HSET', KEYS[1], ARGV[1], ARGV[2] .. entry:sub({TAG_BYTES} + 1)) end
"""

# ARGV: the run, and its lease in milliseconds. Returns each running spider and its lease's end.
RENEW = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('HSET', KEYS[1], ARGV[1], string.format('%.0f', now + ARGV[2]))
local leases = redis.call('HGETALL', KEYS[1])
for n = 1, #leases, 2 do
  if tonumber(leases[n + 1]) < now then redis.call('HDEL', KEYS[1], leases[n]) end
end
return redis.call('HGETALL', KEYS[1])
"""


class Tag(NamedTuple):
    """Whose an entry is. `spider` is a hash of the spider's name, and `run` is random."""

    spider: bytes
    run: bytes
    failed: bool = False

    @classmethod
    def parse(cls, entry: bytes) -> "Tag":
        return cls(entry[:16], entry[16:32], entry[32:33] == b"F")

    def __bytes__(self) -> bytes:
        return self.spider + self.run + (b"F" if self.failed else b"Q")


class Journal:
    """One run's view. Only renew() may be called from another thread."""

    def __init__(self, client: Client, key: str, spider: str, lease: float) -> None:
        self._transport = BlockingTransport(client)
        self._requests = f"{key}:requests".encode()
        self._spiders = f"{key}:spiders".encode()
        self._tag = Tag(hashlib.sha256(spider.encode()).hexdigest()[:16].encode(),
                        secrets.token_hex(8).encode())
        self.lease = lease
        self._first_leases = self.renew()

    def _ask(self, command: Command) -> Any:
        return finish(self._transport.ask(command))

    def renew(self) -> dict[bytes, bytes]:
        """Extend this run's lease. Returns the other runs, each with the end of its lease."""
        reply = self._ask(script(RENEW, self._spiders, self._tag.run, int(self.lease * 1000)))
        return {run: end for run, end in zip(reply[::2], reply[1::2]) if run != self._tag.run}

    def doubtful(self, leases: dict[bytes, bytes]) -> set[bytes]:
        """The runs that have not renewed since this one began. They may just have been killed."""
        return {run for run, end in leases.items() if self._first_leases.get(run) == end}

    def _is_running(self, run: bytes) -> bool:
        while run in self.doubtful(leases := self.renew()):
            time.sleep(POLL_PAUSE)
        return run in leases

    def close(self) -> None:
        """Leave whatever is unfinished to other runs."""
        self._ask(Command(self._spiders, ("HDEL", self._spiders, self._tag.run)))

    def _take(self, fingerprint: str | bytes, old_tag: bytes, request: bytes) -> Command:
        return script(TAKE, self._requests, fingerprint, old_tag, bytes(self._tag) + request)

    def take(self, fingerprint: str, request: bytes, failed_too: bool = False) -> bool:
        """False if the page is another's to fetch. `request` is empty if it cannot be stored."""
        found = self._ask(self._take(fingerprint, b"", request))
        if found is None:
            return True

        # take_over() cannot offer a request that was not stored, or one with another spider's
        # callback. So if its run has left it, this link to the page is our only chance.
        # So it is for an entry of this run, whose request we could not read.
        tag = Tag.parse(found)
        if (tag.spider == self._tag.spider and tag.run != self._tag.run and len(found) > TAG_BYTES
                and not (failed_too and tag.failed)):
            return False
        return ((tag.failed or not self._is_running(tag.run))
                and self._ask(self._take(fingerprint, bytes(tag), request)) is None)

    def has(self, fingerprint: str) -> bool:
        return bool(self._ask(Command(self._requests, ("HEXISTS", self._requests, fingerprint))))

    def remove(self, fingerprint: str) -> None:
        self._ask(Command(self._requests, ("HDEL", self._requests, fingerprint)))

    def fail(self, fingerprint: str) -> None:
        """Leave a request for the next start, rather than for the spiders that are running."""
        self._ask(script(RETAG, self._requests, fingerprint,
                         bytes(self._tag._replace(failed=True))))

    def take_over(self, failed_too: bool) -> Iterator[tuple[str, bytes]]:
        """Take what other runs of this spider have left, and give each fingerprint and request."""
        cursor = None
        while cursor != b"0":
            cursor, page = self._ask(Command(self._requests, (
                "HSCAN", self._requests, cursor or 0, "COUNT", ENTRIES_PER_SCAN)))

            # This follows the scan, so that it has every run that wrote one of those entries.
            running = self.renew()
            left = [(field, tag, entry[TAG_BYTES:]) for field, entry in zip(page[::2], page[1::2])
                    if (tag := Tag.parse(entry)).spider == self._tag.spider
                    and tag.run != self._tag.run
                    and (failed_too if tag.failed else tag.run not in running)]
            refusals = finish(self._transport.run([self._take(field, bytes(tag), request)
                                                   for field, tag, request in left]))
            for (field, _, request), refusal in zip(left, refusals):
                if refusal is None:
                    yield field.decode(), request
