"""A client for the filters that the bloomredis PostgreSQL extension keeps in Redis."""

from .errors import FilterBusy, FilterError, FilterFull, FilterLost, ReadOnlyFilter, UnknownFormat
from .filter import AsyncFilter, Filter
from .flat import Classic, Keyed
from .url import bf_url

__all__ = ["AsyncFilter", "Classic", "Filter", "FilterBusy", "FilterError", "FilterFull",
           "FilterLost", "Keyed", "ReadOnlyFilter", "UnknownFormat", "bf_url"]
