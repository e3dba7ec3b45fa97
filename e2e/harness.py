"""Runs the command, the servers, and the mocks that inject faults."""

import contextlib
import json
import os
import select
import signal
import socket
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow as pa

HERE = Path(__file__).parent
TARGET = Path(os.environ.get("TARGET", "target/ci")).absolute()
JARS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "colstream"


def build_command(*arguments, **options):
    pairs = [argument for name, value in options.pop("o", {}).items() for argument in ("-o", f"{name}={value}")]
    pairs += [argument for name, value in options.items() for argument in ("-o", f"{name}={value}")]
    return [str(argument) for argument in (TARGET / "colstream", *arguments, *pairs)]


def run(*arguments, stdin=None, status=0, **options):
    """Runs the command and asserts its exit `status`. Options are keywords, or entries of `o` if their names have dots."""
    result = subprocess.run(
        build_command(*arguments, **options), input=stdin, capture_output=True, timeout=90, check=False
    )
    assert result.returncode == status, result.stderr.decode()
    return result


def run_failing(*arguments, status=1, **options):
    return run(*arguments, status=status, **options).stderr.decode()


def read(*arguments, **options):
    table = pa.ipc.open_stream(run("read", *arguments, "--to", "arrow", **options).stdout).read_all()
    table.validate(full=True)
    return table


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--to", "json", **options).stdout)


def run_jsonl(*arguments, **options):
    return [json.loads(line) for line in run(*arguments, "--to", "jsonl", **options).stdout.splitlines()]


def to_ipc_stream(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def write(table, url, *arguments, **options):
    table = pa.table(table) if isinstance(table, dict) else table
    return run("write", url, "-", *arguments, stdin=to_ipc_stream(table), **options).stderr.decode()


def get_column(table, name):
    return table[name].to_pylist()


@contextlib.contextmanager
def start_command(*arguments, stdout=subprocess.DEVNULL, **options):
    with subprocess.Popen(build_command(*arguments, **options), stdout=stdout, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def follow_rows(*arguments, **options):
    """Runs `read --follow`, and yields the process and an iterator of its rows. It is killed after 30 seconds."""
    with start_command("read", *arguments, "--follow", "--to", "jsonl", stdout=subprocess.PIPE, **options) as process:
        watchdog = threading.Timer(30, process.kill)
        watchdog.start()
        try:
            yield process, map(json.loads, process.stdout)
        finally:
            watchdog.cancel()


def terminate(process):
    process.terminate()
    assert process.wait(20) == 0, process.stderr.read().decode()


def wait_until(condition, timeout_seconds=30):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.05)
    return result


def run_java(server, source, *arguments, stdin=None):
    arguments = ["java", "-cp", f"{JARS / server}/*", HERE / source, *arguments]
    result = subprocess.run(
        [str(argument) for argument in arguments], input=stdin, capture_output=True, timeout=300, check=False
    )
    assert result.returncode == 0, result.stderr.decode()[-3000:]
    return result.stdout.decode()


class Server:
    def __init__(self, kind, directory, port, *settings, **environment):
        self.arguments = [HERE / "servers/start", kind, directory, *settings]
        self.environment = {**os.environ, "PORT": str(port), **environment}
        self.directory, self.port = Path(directory), port

    def get_pid(self):
        """Returns the server's process id, or None unless that process is running in the server's directory."""
        with contextlib.suppress(OSError):
            pid = int((self.directory / "pid").read_text())
            if Path(f"/proc/{pid}/cwd").resolve(strict=True) == self.directory.resolve():
                return pid
        return None

    def start(self):
        if not self.get_pid():
            subprocess.run(self.arguments, env=self.environment, check=True, start_new_session=True)
        return self

    def kill(self, signal_number=signal.SIGKILL):
        if pid := self.get_pid():
            os.kill(pid, signal_number)
            wait_until(lambda: not self.get_pid(), 60)

    @contextlib.contextmanager
    def run_in_background(self, keep_running=False):
        try:
            yield self.start()
        finally:
            if not keep_running:
                self.kill()


class Relay:
    """A TCP proxy that drops its connections on request, or after a number of response bytes."""

    def __init__(self, port, target):
        self.listener = socket.create_server(("127.0.0.1", port))
        self.target, self.sockets, self.disconnect_count, self.bytes_until_disconnect = target, [], 0, None
        self.response_byte_count = 0
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", self.target))
                except OSError:
                    client.close()
                    continue
                self.sockets += [client, server]
                for endpoints in (client, server, False), (server, client, True):
                    endpoints[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.forward, args=endpoints, daemon=True).start()

    def forward(self, source, sink, is_response):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.response_byte_count += len(data) if is_response else 0
                if is_response and (budget := self.bytes_until_disconnect) is not None:
                    self.bytes_until_disconnect = budget - len(data) if budget > len(data) else None
                    if budget <= len(data):
                        sink.sendall(data[:budget])
                        self.disconnect()
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()

    def disconnect(self):
        sockets, self.sockets = self.sockets, []
        for connection in sockets:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.disconnect_count += bool(sockets)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.disconnect()


class TlsRelay(contextlib.AbstractContextManager):
    """Terminates TLS in front of a plaintext port, and records the cipher suite and version of each handshake."""

    def __init__(self, tls, target_port, is_tls12_only=False):
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(tls / "server.pem", tls / "server.key")
        if is_tls12_only:
            self.context.maximum_version = ssl.TLSVersion.TLSv1_2
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.target_port, self.handshakes = target_port, []
        threading.Thread(target=self.accept_connections, daemon=True).start()

    def accept_connections(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self.relay_connection, args=[self.listener.accept()[0]], daemon=True).start()

    def relay_connection(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with (
            contextlib.suppress(OSError),
            self.context.wrap_socket(connection, server_side=True) as client,
            socket.create_connection(("127.0.0.1", self.target_port)) as server,
        ):
            self.handshakes.append((client.cipher()[0], client.version()))
            while True:
                for source in select.select([client, server], [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    (server if source is client else client).sendall(data)

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


@contextlib.contextmanager
def serve_http(respond):
    """Serves `respond(path, headers, body) -> (status, json)`, and yields its URL and the list of requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            requests.append((self.path, self.headers, body))
            status, response = respond(self.path, self.headers, body)
            # An interrupted client has closed its connection.
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(response).encode())

        do_POST = do_CONNECT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def create_record_schema(fields, name="R"):
    fields = [{"name": field[0], "type": field[1], **({"default": field[2]} if field[2:] else {})} for field in fields]
    return {"type": "record", "name": name, "fields": fields}
