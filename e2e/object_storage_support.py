"""An S3-compatible server, through pyarrow's client."""

import pyarrow.fs
import pytest
from harness import Server

PORT, RELAY_PORT = 18333, 18343
BUCKET = "lake"


class S3:
    def __init__(self, server):
        self.server = server
        self.filesystem = pyarrow.fs.S3FileSystem(
            access_key="test",
            secret_key="secret",
            region="us-east-1",
            endpoint_override=f"http://127.0.0.1:{PORT}",
            allow_bucket_creation=True,
        )
        self.filesystem.create_dir(BUCKET)

    def list_files(self, url):
        """Returns the sorted paths under `url`, relative to it."""
        prefix = url.removeprefix("s3://")
        entries = self.filesystem.get_file_info(pyarrow.fs.FileSelector(prefix, recursive=True, allow_not_found=True))
        return sorted(entry.path.removeprefix(f"{prefix}/") for entry in entries if entry.is_file)

    def read_bytes(self, url):
        with self.filesystem.open_input_stream(url.removeprefix("s3://"), compression=None) as stream:
            return stream.read()

    def write_bytes(self, url, data):
        with self.filesystem.open_output_stream(url.removeprefix("s3://"), compression=None) as stream:
            stream.write(data)

    def download(self, url, directory):
        for path in self.list_files(url):
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_bytes(self.read_bytes(f"{url}/{path}"))
        return directory


@pytest.fixture(scope="session")
def s3_server(servers):
    with pytest.MonkeyPatch.context() as patch:
        # Otherwise AWS's SDK asks the instance metadata service for its defaults.
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with Server("s3", servers[0] / "s3", PORT).run_in_background(servers[1]) as server:
            yield S3(server)


@pytest.fixture
def s3(s3_server, monkeypatch):
    """Also points the command and the package at the server."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{PORT}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    return s3_server
