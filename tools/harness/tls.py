"""A throwaway certificate authority, and the options that make a Redis use it."""

import os
from pathlib import Path

from .install import run_quietly
from .process import scratch_directory, server_account
from .redis_server import Redis


class Authority:
    """Its files can be read by the PostgreSQL server; `root` suits sslrootcert."""

    def __init__(self) -> None:
        self._directory = scratch_directory()
        self.root, self._root_key = self._certify("root")

    def _certify(self, name: str, *arguments: str | Path) -> tuple[Path, Path]:
        certificate, key = self._directory / f"{name}.crt", self._directory / f"{name}.key"
        run_quietly(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                     "ec_paramgen_curve:prime256v1", "-noenc", "-days", "2", "-subj", f"/CN={name}",
                     "-out", certificate, "-keyout", key, *arguments])
        for path in (certificate, key):
            os.chown(path, server_account().pw_uid, -1)
        return certificate, key

    def issue(self, name: str, valid_for: str = "DNS:localhost,IP:127.0.0.1") -> tuple[Path, Path]:
        """A certificate and its key, good for a server or a client."""
        return self._certify(name, "-CA", self.root, "-CAkey", self._root_key,
                             "-addext", f"subjectAltName={valid_for}",
                             "-addext", "basicConstraints=CA:FALSE")

    def secure(self, server: Redis, certificate: tuple[Path, Path]) -> None:
        """Have a Redis that is not yet started speak only TLS, and ask for no certificate."""
        server.options += [
            "--port", "0", "--tls-port", str(server.port), "--tls-cert-file", str(certificate[0]),
            "--tls-key-file", str(certificate[1]), "--tls-ca-cert-file", str(self.root),
            "--tls-auth-clients", "no", "--tls-cluster", "yes", "--tls-replication", "yes"]
