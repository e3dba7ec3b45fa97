"""The HTTP clients of the registry, the token endpoint and Pulsar's admin API: credentials, proxies and interruption."""

import base64
import contextlib
import json
import signal
import socket
import subprocess
import sys
import threading
import time
from urllib.parse import urlsplit

import pytest
from harness import (
    Relay,
    TlsRelay,
    create_record_schema,
    follow_rows,
    read,
    run,
    run_failing,
    serve_http,
    start_command,
    wait_until,
)
from kafka_support import SASL, SECURITY, SHORT_SESSIONS, SHORT_SESSIONS_RELAY
from mock_registry import serve_registry

ID = create_record_schema([("id", "long")])


@pytest.fixture
def mock(kafka, name):
    """A registry with the schema of the one message in the topic `name`."""
    with serve_registry() as registry:
        kafka.send(kafka.create(name), [registry.register(f"{name}-value", ID)({"id": 1})])
        yield registry


@pytest.fixture
def unresponsive_server():
    """A server that accepts connections and never responds."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        yield listener, f"http://127.0.0.1:{listener.getsockname()[1]}"


def make_bearer_options(token_url):
    names = {"issuer.endpoint.url": token_url, "client.id": "app", "client.secret": "secret"}
    return {f"bearer.auth.{name}": value for name, value in names.items()}


def test_each_registry_url_gets_its_own_credentials(kafka, mock, name):
    with serve_http(lambda *_: (503, {})) as (first_url, first_requests):
        for user, expected in ("bob:b@", "Basic Ym9iOmI="), ("", None):
            mock.requests.clear()
            urls = f"{first_url.replace('//', '//alice:a@')},{mock.url.replace('//', '//' + user)}"
            assert len(read(kafka.url, "--topic", name, o={"schema.registry.url": urls})) == 1
            assert {headers["Authorization"] for _, headers, _ in mock.requests} == {expected}
        assert {headers["Authorization"] for _, headers, _ in first_requests} == {"Basic YWxpY2U6YQ=="}


def test_a_proxy_serves_only_its_scheme(kafka, mock, name, monkeypatch):
    for variable in "http_proxy", "https_proxy", "all_proxy", "no_proxy":
        monkeypatch.delenv(variable, raising=False)
        monkeypatch.delenv(variable.upper(), raising=False)
    options = mock.o | {"schema.registry.max.retries": 0}
    with (
        serve_http(lambda *_: (502, {})) as (proxy_url, proxy_requests),
        serve_http(lambda *_: (200, {"access_token": "t0ken"})) as (token_url, _),
    ):
        monkeypatch.setenv("HTTPS_PROXY", proxy_url)
        assert len(read(kafka.url, "--topic", name, o=options | make_bearer_options(token_url))) == 1
        assert not proxy_requests
        run_failing(
            "read", kafka.url, "--topic", name, o=options | {"schema.registry.url": mock.url.replace("p:", "ps:")}
        )
        assert [target for target, *_ in proxy_requests] == [urlsplit(mock.url).netloc]
        monkeypatch.setenv("http_proxy", proxy_url)
        run_failing("read", kafka.url, "--topic", name, o=options)
        assert len(proxy_requests) == 2
        monkeypatch.setenv("NO_PROXY", "example.test, 127.0.0.0/8")
        assert len(read(kafka.url, "--topic", name, o=options)) == 1
        assert len(proxy_requests) == 2


def test_tls_restrictions_hold_for_the_registry_and_its_token_endpoint(kafka, mock, tls, name):
    def make_options(url, **settings):
        settings |= {"truststore_location": tls / "ca.pem"}
        options = {f"schema.registry.ssl.{key.replace('_', '.')}": value for key, value in settings.items()}
        return options | {"schema.registry.url": url}

    port = urlsplit(mock.url).port
    with TlsRelay(tls, port) as current, TlsRelay(tls, port, is_tls12_only=True) as old:
        for settings, expected in [
            ({"enabled_protocols": "TLSv1.2"}, "TLSv1.2"),
            ({"protocol": "TLSv1.2"}, "TLSv1.2"),
            ({"cipher_suites": "TLS_CHACHA20_POLY1305_SHA256"}, "TLS_CHACHA20_POLY1305_SHA256"),
        ]:
            current.handshakes.clear()
            assert len(read(kafka.url, "--topic", name, o=make_options(f"https://{current.address}", **settings))) == 1
            assert {expected in handshake for handshake in current.handshakes} == {True}
        for url, extra_options in (old, {}), (current, make_bearer_options(f"https://{old.address}")):
            options = make_options(f"https://{url.address}", enabled_protocols="TLSv1.3") | extra_options
            assert "TLS failed" in run_failing("read", kafka.url, "--topic", name, o=options)
        assert not old.handshakes
    assert "plaintext URL" in run_failing("read", kafka.url, "--topic", name, o=make_options(mock.url), status=2)


def make_unsigned_token():
    parts = {"alg": "none"}, {"sub": "alice", "exp": time.time() + 600}
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


def make_oauthbearer_options(token_url, module_settings=""):
    module = f"{SECURITY}.oauthbearer.OAuthBearerLoginModule"
    return {
        "kafka.security.protocol": "SASL_PLAINTEXT",
        "kafka.sasl.mechanism": "OAUTHBEARER",
        "kafka.sasl.jaas.config": f'{module} required clientId="app" clientSecret="secret" {module_settings};',
        "kafka.sasl.oauthbearer.token.endpoint.url": token_url,
    }


def test_the_login_modules_tls_settings_apply_to_the_token_endpoint(kafka, tls):
    with (
        serve_http(lambda *_: (200, {"access_token": make_unsigned_token()})) as (url, _),
        TlsRelay(tls, urlsplit(url).port) as relay,
    ):
        settings = f'ssl.truststore.location="{tls}/ca.pem" ssl.enabled.protocols="TLSv1.2"'
        run("topics", f"kafka://127.0.0.1:{SASL}", o=make_oauthbearer_options(f"https://{relay.address}", settings))
        assert {version for _, version in relay.handshakes} == {"TLSv1.2"}


def test_a_token_is_used_until_it_expires(kafka, name):
    responses = iter([(200, {"access_token": make_unsigned_token(), "expires_in": 10})])
    kafka.send(kafka.create(name), ["a"])
    # Each re-authentication needs a token, and from half of its lifetime on tries to renew it.
    with (
        serve_http(lambda *_: next(responses, (503, {}))) as (url, requests),
        contextlib.closing(Relay(SHORT_SESSIONS_RELAY, SHORT_SESSIONS)),
    ):
        arguments = [f"kafka://127.0.0.1:{SHORT_SESSIONS_RELAY}", "--topic", name]
        with follow_rows(*arguments, valueFormat="string", o=make_oauthbearer_options(url)) as (_, rows):
            assert next(rows)["value"] == "a"
            wait_until(lambda: len(requests) > 1)
            kafka.send(name, ["b"])
            assert next(rows)["value"] == "b"


@pytest.mark.parametrize("server", ["registry", "token endpoint"])
def test_a_stream_stops_while_a_server_does_not_answer(kafka, mock, name, unresponsive_server, server):
    listener, url = unresponsive_server
    options = {"schema.registry.url": url} if server == "registry" else mock.o | make_bearer_options(url)
    with start_command("read", kafka.url, "--topic", name, "--follow", o=options) as process, listener.accept()[0]:
        process.terminate()
        assert process.wait(5) == 0


@pytest.mark.parametrize(
    ("call", "blocked_path"),
    [
        ("colstream.read(url, topic, options=options)", "/subjects"),
        ("list(colstream.read(url, topic, options=options))", "/schemas/ids/99"),
        ("colstream.write(pyarrow.table({'value': ['a']}), url, topic, options=options)", "/subjects"),
    ],
)
def test_ctrl_c_in_python_while_the_registry_does_not_answer(kafka, mock, name, call, blocked_path):
    kafka.send(name, [b"\0\0\0\0\x63\x02"])
    handle_request, is_blocked, is_released = mock.handle_request, threading.Event(), threading.Event()

    def block(path, *rest):
        if path.startswith(blocked_path):
            is_blocked.set()
            is_released.wait(60)
        return handle_request(path, *rest)

    mock.handle_request = block
    program = f"""
import colstream, pyarrow, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
url, topic, options = {(kafka.url, name, mock.o)!r}
try:
    {call}
except KeyboardInterrupt:
    sys.exit(7)
"""
    with subprocess.Popen([sys.executable, "-c", program]) as process, contextlib.ExitStack() as stack:
        stack.callback(is_released.set)
        stack.callback(process.kill)
        assert is_blocked.wait(30)
        process.send_signal(signal.SIGINT)
        assert process.wait(5) == 7


def test_a_stream_stops_while_the_admin_api_does_not_answer(pulsar, name, unresponsive_server):
    listener, url = unresponsive_server
    # Only a lag that spans ledgers needs the admin API.
    pulsar.send(name, ["a"])
    pulsar.call_topic_api("PUT", name, "/unload")
    pulsar.send(name, ["b"])
    with (
        start_command(
            "read", pulsar.url, "--topic", name, "--follow", maxBytesPerTrigger=1, o={"admin.url": url}
        ) as process,
        listener.accept()[0],
    ):
        process.terminate()
        assert process.wait(3) == 0
