import os
import subprocess
import uuid
from pathlib import Path

import pytest
from harness import HERE


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Returns the servers' data directory, and whether they keep running after the session."""
    persistent_directory = os.environ.get("SERVERS")
    return (
        (Path(persistent_directory).absolute(), True)
        if persistent_directory
        else (tmp_path_factory.mktemp("servers"), False)
    )


@pytest.fixture(scope="session")
def tls(servers):
    directory = servers[0] / "tls"
    if not (directory / "stranger.jks").exists():
        subprocess.run([HERE / "servers/certs", directory], check=True)
    return directory


@pytest.fixture
def name():
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture(params=["kafka", "pulsar"])
def broker(request):
    return request.getfixturevalue(request.param)


pytest_plugins = [
    "kafka_peers",
    "kafka_support",
    "object_storage_support",
    "public_data_support",
    "pulsar_support",
    "spark_support",
    "spark_jar_support",
]
