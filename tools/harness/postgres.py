"""A throwaway PostgreSQL that has the extension installed."""

import os
import re
import shlex
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

from .install import SUPERUSER, copy_empty_cluster, program, run_quietly
from .process import Server, server_account
from .session import Session

CRASH = re.compile(r"PANIC:|TRAP:|was terminated by signal|Sanitizer|runtime error:")


class Postgres(Server):
    """`redis_url` becomes bloomredis.url. Changes to `settings` apply at the next start.

    Clients connect through a socket in the server's private directory: trusting them on TCP would
    let any local user in as a superuser. `primary` makes this a hot standby of that server.
    """

    stop_signal = signal.SIGINT
    kill_signal = signal.SIGQUIT

    def __init__(self, redis_url: str | None = None, settings: Mapping[str, object] | None = None,
                 primary: "Postgres | None" = None) -> None:
        super().__init__()
        self.host = str(self.directory)
        self.data = self.directory / "data"
        self.settings: dict[str, object] = {
            "port": self.port,
            "listen_addresses": "",
            "unix_socket_directories": self.host,
            "fsync": "off",
            "jit": "off",
            # Never the built-in default, which may be somebody's real Redis.
            "bloomredis.url": redis_url or f"unix://{self.directory}/no-redis",
            **(settings or {}),
        }
        if primary is None:
            copy_empty_cluster(self.data)
        else:
            primary.run("pg_basebackup", "--write-recovery-conf", "--checkpoint=fast", "--no-sync",
                        f"--pgdata={self.data}")
            run_quietly(["chown", "-R", server_account().pw_name, self.data])

    def command(self) -> list[str | Path]:
        lines = ("{} = '{}'\n".format(name, str(value).replace("'", "''"))
                 for name, value in self.settings.items())
        configuration = self.data / "postgresql.conf"
        configuration.write_text("".join(lines))
        wrapper = shlex.split(os.environ.get("POSTGRES_WRAPPER", ""))
        return [*wrapper, program("postgres"), "-D", self.data]

    def is_ready(self) -> bool:
        return subprocess.run([program("pg_isready"), "-q"], env=self.environment()).returncode == 0

    def environment(self, database: str = "postgres") -> dict[str, str]:
        """Points libpq programs at this server, whatever the user's own PG* variables say."""
        inherited = {name: value for name, value in os.environ.items()
                     if name == "PG_CONFIG" or not name.startswith("PG")}
        return {**inherited, "PGHOST": self.host, "PGPORT": str(self.port), "PGUSER": SUPERUSER,
                "PGDATABASE": database, "LC_ALL": "C.UTF-8"}

    def connect(self, database: str = "postgres", user: str = SUPERUSER) -> Session:
        return Session(host=self.host, port=self.port, dbname=database, user=user)

    def run(self, name: str, *arguments: str | Path, database: str = "postgres",
            stdin: str = "") -> str:
        """Run a client program (psql, pg_dump, pgbench) against this server; return its output."""
        return subprocess.run([program(name), *arguments], env=self.environment(database),
                              input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout
