"""One connection to PostgreSQL, with a short call for each shape of result."""

import io
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psycopg2

Row = tuple[Any, ...]


class Session:
    """In autocommit mode, as psql is. Parameters fill %s; without any, % needs no escape."""

    def __init__(self, **parameters: Any) -> None:
        self._parameters = parameters
        self._notices: deque[str] = deque()
        self.database: str = parameters["dbname"]
        self.connection: Any = psycopg2.connect(client_encoding="UTF8", **parameters)
        self.connection.autocommit = True
        self.connection.notices = self._notices
        self.pid: int = self.connection.get_backend_pid()

    def another(self, **changes: Any) -> "Session":
        """A second connection like this one; `user=` and `dbname=` vary it."""
        return Session(**{**self._parameters, **changes})

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, parameters or None)
            return [] if cursor.description is None else list(cursor)

    def run(self, sql: str, *parameters: object) -> int:
        """Return the number of rows that the last statement affected."""
        with self.connection.cursor() as cursor:
            cursor.execute(sql, parameters or None)
            return int(cursor.rowcount)

    def row(self, sql: str, *parameters: object) -> Row:
        (only,) = self.rows(sql, *parameters)
        return only

    def column(self, sql: str, *parameters: object) -> list[Any]:
        return [only for (only,) in self.rows(sql, *parameters)]

    def value(self, sql: str, *parameters: object) -> Any:
        (only,) = self.row(sql, *parameters)
        return only

    def record(self, query: str, *parameters: object) -> dict[str, Any]:
        """A query's one row, by column name, with values as JSON gives them."""
        return dict(self.value(f"SELECT to_json(r) FROM ({query}) r", *parameters))

    def stats(self) -> dict[str, Any]:
        return self.record("SELECT * FROM bf_stats()")

    def copy(self, sql: str, data: str = "") -> str:
        """Feed `data` to COPY FROM STDIN, or return what COPY TO STDOUT wrote."""
        stream = io.StringIO(data)
        with self.connection.cursor() as cursor:
            cursor.copy_expert(sql, stream)
        return stream.getvalue()

    def error(self, sql: str, *parameters: object) -> psycopg2.Error:
        """The error of a statement that must fail: see its pgcode, pgerror and diag."""
        try:
            self.run(sql, *parameters)
        except psycopg2.Error as error:
            return error
        raise AssertionError(f"no error from: {sql}")

    def start(self, sql: str, *parameters: object) -> Future[list[Row]]:
        """Run a statement in the background."""
        executor = ThreadPoolExecutor(1)
        future = executor.submit(self.rows, sql, *parameters)
        executor.shutdown(wait=False)
        return future

    def notices(self) -> list[str]:
        """The NOTICEs and WARNINGs that came since the last call, with their details and hints."""
        return [self._notices.popleft() for _ in range(len(self._notices))]

    def descriptors(self) -> int:
        """How many files and sockets the backend has open."""
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def memory(self, field: str = "RssAnon") -> int:
        """The backend's private memory in bytes, or another figure of /proc/<pid>/status."""
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))

    def close(self) -> None:
        self.connection.close()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
