"""Making and dropping the databases of a test file's server, at little cost for each."""

from contextlib import suppress

import psycopg2.errors

from harness import wait_until

TEMPLATE = "with_extension"


class Databases:
    def __init__(self, postgres):
        self._postgres = postgres
        self._admin = postgres.connect()
        self.create(TEMPLATE)
        self._admin.run(f"ALTER DATABASE {TEMPLATE} ALLOW_CONNECTIONS false")

    def admin(self):
        """A lasting session, since connecting costs more than most tests do."""
        try:
            self._admin.run("SELECT")
        except psycopg2.Error:
            wait_until(self._postgres.is_ready, "PostgreSQL to recover")
            self._admin = self._postgres.connect()
        return self._admin

    def create(self, name, options=""):
        self.admin().run(f"CREATE DATABASE {name} TEMPLATE template0 {options}")
        with self._postgres.connect(name) as installer:
            installer.run("CREATE EXTENSION bloomredis")

    def copy_template(self, name):
        admin = self.admin()
        strategy = "STRATEGY file_copy" if admin.connection.server_version >= 150000 else ""
        admin.run(f"CREATE DATABASE {name} TEMPLATE {TEMPLATE} {strategy}")

    def drop(self, names):
        """One that is still in use is left to go with the server."""
        admin = self.admin()
        end_all = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = ANY (%s)"
        with suppress(psycopg2.errors.ObjectInUse, TimeoutError):
            # DROP DATABASE would wait too, but in steps of 100 ms.
            wait_until(lambda: not admin.rows(end_all, names), "sessions to end", seconds=5)
            for name in names:
                admin.run(f"DROP DATABASE IF EXISTS {name}")
