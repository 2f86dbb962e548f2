"""What the tests of the register and of staged marks have in common."""

from checks import URL, refused
from filters import CREATE_SEEN

LAYOUTS = {**CREATE_SEEN,
           "native": "SELECT bf_create_native('seen', 100000, 1e-9, key => 'seen')"}
ATTACH_SEEN = {**CREATE_SEEN, "sized": "SELECT bf_attach('seen', 'seen')",
               "native": "SELECT bf_attach('seen', 'seen')"}

# Words of the scripts that stage a write, that go ahead of its marks, and that follow them.
STAGING, AFTER_COMMIT, UNSTAGING = b"text:sub(1, 11)", b"new_lsn", b"#text == 11"


def create_all(db):
    """A filter and a table for each layout, as in `sized` and `sized_rows`."""
    for name, create in LAYOUTS.items():
        db.run(create.replace("'seen'", f"'{name}'"))
        db.run(f"CREATE TABLE {name}_rows (url text)")


def store_new(db, name, first, last):
    """How many of these values are stored."""
    return db.run(f"INSERT INTO {name}_rows SELECT {URL} FROM generate_series({first}, {last}) n"
                  f" WHERE bf_insert('{name}', {URL})")


def store_in_all(db, first, last):
    return [store_new(db, name, first, last) for name in LAYOUTS]


def rebuild(db, name):
    db.run(f"TRUNCATE {name}; INSERT INTO {name} TABLE {name}_rows")


def state(db, name):
    return db.value("SELECT state FROM bf_status WHERE filter = %s::regclass", name)


def assert_refused(db, name, expected_state):
    """Every use fails and names the remedy, which bf_status shows too."""
    for use in (f"SELECT bf_exists('{name}', 'new')", f"SELECT bf_insert('{name}', 'new')",
                f"SELECT bf_claim('{name}', 'new')", f"INSERT INTO {name} VALUES ('new')"):
        assert f"bf_accept('public.{name}')" in refused(db, "55000", use), use
    status = db.record("SELECT * FROM bf_status WHERE filter = %s::regclass", name)
    assert status["state"] == expected_state and "bf_accept" in status["remedy"]


def assert_cannot_empty(db, name):
    refused(db, "55000", f"TRUNCATE {name}")
    refused(db, "55000", f"SELECT bf_drop('{name}')")


def contents(redis):
    return {key: redis.client.dump(key) for key in redis.client.keys()}


def staged_lines(redis):
    return [line for key in redis.client.keys("*:register*")
            for line in redis.client.get(key).splitlines() if line.startswith(b"staged")]
