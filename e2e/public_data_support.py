"""Fixtures for the tests on public data sets, which need no server. They fail unless `COLSTREAM_DATA` is set."""

import os
import struct
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest
from harness import TARGET, to_ipc_stream


@pytest.fixture(scope="session")
def public_data():
    return Path(os.environ["COLSTREAM_DATA"]).resolve(strict=True)


class Command:
    def __init__(self, directory):
        self.directory = directory

    def run(self, *arguments, stdin=b""):
        result = subprocess.run(
            [TARGET / "colstream", *arguments], input=stdin, capture_output=True, cwd=self.directory, check=False
        )
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout

    def decode(self, messages, *arguments):
        framed = b"".join(struct.pack(">i", len(message)) + message for message in messages)
        table = pa.ipc.open_stream(self.run("decode", "-", "--to", "arrow", *arguments, stdin=framed)).read_all()
        table.validate(full=True)
        return table

    def encode(self, table, *arguments):
        framed = self.run("encode", "-", "--out", "-", *arguments, stdin=to_ipc_stream(table))
        messages = []
        while framed:
            end = 4 + struct.unpack_from(">i", framed)[0]
            messages.append(framed[4:end])
            framed = framed[end:]
        return messages


@pytest.fixture
def cli(tmp_path):
    return Command(tmp_path)
