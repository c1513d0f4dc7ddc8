import os
import socket

import pytest
from google.auth.exceptions import DefaultCredentialsError


@pytest.fixture(autouse=True)
def nowhere_to_look(monkeypatch, tmp_path):
    """No SDK finds a developer's credentials, asks a cloud's metadata service or goes through the machine's proxy."""

    def no_credentials(*args, **kwargs):
        raise DefaultCredentialsError("None were found.")

    monkeypatch.setattr("google.auth.default", no_credentials)
    monkeypatch.setattr("azure.identity.DefaultAzureCredential", no_credentials)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path))
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """A connection to any other host is stopped before it is made, and fails the test."""
    connect, resolve, strays = socket.socket.connect, socket.getaddrinfo, []

    def checked(host):
        if host not in ("127.0.0.1", "localhost"):
            strays.append(host)
            raise OSError(f"Tests may not reach {host}.")

    monkeypatch.setattr(socket.socket, "connect", lambda self, to: checked(to[0]) or connect(self, to))
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *a, **k: checked(host) or resolve(host, *a, **k))
    yield
    assert not strays
