"""What can be wrong with a filter. A failure of Redis itself is a redis.RedisError."""


class FilterError(Exception):
    """The filter cannot be used as asked."""


class FilterLost(FilterError):
    """A key of the filter is missing or damaged, or the filter was never created."""


class FilterBusy(FilterError):
    """The filter is being created, truncated or dropped. Try again."""


class FilterFull(FilterError):
    """The filter takes no more values."""


class ReadOnlyFilter(FilterError):
    """The filter is an owned one, which only its database may write."""


class UnknownFormat(FilterError):
    """The key holds no filter that this client knows, or not one of the layout given."""
