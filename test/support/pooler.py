"""A connection pool in front of a PostgreSQL."""

import shutil

from harness import Server


class PgBouncer(Server):
    """Transaction mode with a few backends, which all clients share."""

    def __init__(self, postgres, backends=1):
        super().__init__()
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={postgres.host} port={postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_port = {self.port}\nunix_socket_dir = {self.directory}\n"
            f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {backends}\n")

    def command(self):
        return [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "pgbouncer.ini"]

    def is_ready(self):
        return "process up" in self.log()
