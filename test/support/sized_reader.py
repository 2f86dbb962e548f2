"""A whole sized filter, read with the Python client's layout, which shares no code with the C."""

from dataclasses import replace

from bloomredis import FilterBusy, FilterError, FilterLost
from bloomredis.sized.layout import TRAILER_BYTES, Definition

Unreadable = FilterError


class SizedReader:
    """A copy of a filter that nobody is changing, as it was when the reader was made."""

    def __init__(self, client, key):
        definition = Definition.parse(client.get(key), key)
        if definition.is_being_replaced:
            raise FilterBusy(key)
        if definition.ttl_ms:
            seconds, microseconds = client.time()
            definition = replace(definition, now_ms=seconds * 1000 + microseconds // 1000)
        self.digest = definition.digest
        self.layers = definition.live_layers
        self.blocks = {layer: client.mget(f"{key}:{layer.id}:{n}" for n in range(layer.blocks))
                       for layer in self.layers}
        for layer, blocks in self.blocks.items():
            if any(len(block or b"") != layer.block_bytes + TRAILER_BYTES for block in blocks):
                raise FilterLost(key)

    def count(self, value):
        places = ((layer, layer.locate(self.digest(value))) for layer in self.layers)
        return sum(min(layer.cell(self.blocks[layer][place.block], cell) for cell in place.cells)
                   for layer, place in places)
