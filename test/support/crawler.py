"""The classic layout as a Python crawler reads and writes it, sharing no code with the C."""

import hashlib
from dataclasses import dataclass


@dataclass
class Crawler:
    client: object
    key: str = "bloomfilter"
    blocks: int = 1
    bits: int = 30
    seeds: tuple = tuple(range(6))
    digest: str = "md5"

    def locate(self, value):
        """The Redis key and the bit offsets of a str or bytes."""
        text = value
        if self.digest != "none":
            data = value if isinstance(value, bytes) else value.encode()
            text = hashlib.new(self.digest, data).hexdigest()
        offsets = []
        for seed in self.seeds:
            total = 0
            for character in text:
                total += seed * total + ord(character)
            offsets.append(total & ((1 << self.bits) - 1))
        return self.key + (str(int(text[:2], 16) % self.blocks) if self.blocks else ""), offsets

    def _each_bit(self, values, command, *arguments):
        pipeline = self.client.pipeline(transaction=False)
        for key, offsets in map(self.locate, values):
            operations = [word for at in offsets for word in (command, "u1", at, *arguments)]
            pipeline.execute_command("BITFIELD", key, *operations)
        return pipeline.execute()

    def add(self, *values):
        self._each_bit(values, "SET", 1)

    def has_each(self, values):
        return [all(bits) for bits in self._each_bit(values, "GET")]

    def has(self, value):
        return self.has_each([value])[0]

    def create(self, db, name, server="bf_server"):
        """Give these keys a name in PostgreSQL."""
        db.run("SELECT bf_create_classic(%s, %s, blocks => %s, bits => %s, hashes => %s,"
               " seeds => %s, digest => %s, server => %s)", name, self.key, self.blocks,
               self.bits, len(self.seeds), list(self.seeds), self.digest, server)
        db.notices()
        return self
