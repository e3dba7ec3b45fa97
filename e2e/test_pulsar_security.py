"""Token, OAuth2 and TLS authentication, and simulated proxies, old brokers and unresponsive brokers."""

import base64
import json
import subprocess
import time

from harness import TlsRelay, get_column, read, run, run_failing, serve_http, start_command, write
from pulsar_support import (
    PLUGIN_PACKAGE,
    SECURE_PORT,
    TOKEN_KEY,
    create_jwt,
    encode_frame,
    rewrite_lookup,
    run_proxy,
    to_full_name,
)

TLS_URL, HTTPS_URL = f"pulsar+ssl://127.0.0.1:{SECURE_PORT + 2}", f"https://127.0.0.1:{SECURE_PORT + 3}"


def client_options(plugin=None, parameters=None, **fields):
    fields |= {"authPluginClassName": PLUGIN_PACKAGE + plugin, "authParams": parameters} if plugin else {}
    return {
        f"pulsar.client.{name}": json.dumps(value) if isinstance(value, dict) else value
        for name, value in fields.items()
    }


def token_options(role, **claims):
    return client_options("AuthenticationToken", "token:" + create_jwt(TOKEN_KEY, sub=role, **claims))


def check_round_trip(url, topic, options):
    write({"value": ["a"]}, url, "--topic", topic, o=options)
    assert get_column(read(url, "--topic", topic, o=options), "value") == ["a"]


def test_tokens_in_each_form(secure, name, tmp_path):
    token = create_jwt(TOKEN_KEY, sub="both")
    (tmp_path / "token").write_text(token + "\n")
    for index, form in enumerate([token, f"token:{token}", f"file://{tmp_path}/token", {"token": token}]):
        check_round_trip(secure.url, f"{name}-{index}", client_options("AuthenticationToken", form))


def test_basic_authentication(secure, name):
    options = client_options("AuthenticationBasic", {"userId": "both", "password": "secret"})
    check_round_trip(secure.url, name, options)
    run("release", secure.url, "--topic", name, o=options | {"admin.url": secure.admin_url})
    invalid_options = client_options("AuthenticationBasic", {"userId": "both", "password": "hunter2"})
    assert "authentication failed" in run_failing("topics", secure.url, o=invalid_options)


def test_authentication_fails_fast_and_reveals_no_secret(secure, name):
    invalid_secret, started = create_jwt(b"x" * 32, sub="both"), time.monotonic()
    for options in client_options("AuthenticationToken", invalid_secret), {}:
        error = run_failing("read", secure.url, "--topic", name, waitingForNonExistedTopic="true", o=options)
        assert "authentication failed" in error
        assert invalid_secret not in error
    assert time.monotonic() - started < 5
    assert "requires `pulsar.client.authParams`" in run_failing(
        "topics", secure.url, o=client_options("AuthenticationToken", ""), status=2
    )


def test_roles_with_one_permission(secure, name, tmp_path):
    write({"value": ["a"]}, secure.url, "--topic", name, o=token_options("writer"))
    assert "authorization failed" in run_failing("read", secure.url, "--topic", name, o=token_options("writer"))
    assert "authorization failed" in write(
        {"value": ["a"]}, secure.url, "--topic", name, o=token_options("reader"), status=1
    )
    assert len(read(secure.url, "--checkpoint", tmp_path, topicsPattern=name, o=token_options("reader"))) == 1
    assert "token" not in (tmp_path / "checkpoint.json").read_text()
    admin = token_options("reader") | {"admin.url": secure.admin_url}
    assert len(run("release", secure.url, "--topic", name, o=admin).stdout.split()) == 1
    admin_options = {"pulsar.admin.authPluginClassName": "AuthenticationToken", "pulsar.admin.authParams": "wrong"}
    assert "admin API rejected the credentials" in run_failing(
        "release", secure.url, "--topic", name, o=admin | admin_options
    )
    run("release", secure.url, "--checkpoint", tmp_path, o=token_options("reader"))


def test_oauth2_renews_its_token_on_the_same_connection(secure, name, tmp_path):
    def handle_request(path, _, body):
        if path.endswith("openid-configuration"):
            return 200, {"token_endpoint": url + "/token"}
        if set(body.split("&")) != {
            "grant_type=client_credentials",
            "audience=urn%3Aa",
            "client_id=app",
            "client_secret=secret",
        }:
            return 401, {"error": "invalid_client"}
        return 200, {"access_token": create_jwt(TOKEN_KEY, sub="both", exp=int(time.time()) + 3), "expires_in": 2}

    def options(key):
        return client_options(
            "oauth2.AuthenticationOAuth2",
            {"type": "client_credentials", "issuerUrl": url, "audience": "urn:a", "privateKey": key},
        )

    def get_consumer_addresses():
        subscriptions = secure.call_topic_api("GET", name, "/stats")["subscriptions"].values()
        return {consumer["address"] for subscription in subscriptions for consumer in subscription["consumers"]}

    (tmp_path / "key.json").write_text('{"client_id":"app","client_secret":"secret"}')
    with serve_http(handle_request) as (url, requests):
        check_round_trip(secure.url, name, options(f"file://{tmp_path}/key.json"))
        invalid_secret = base64.b64encode(b'{"client_id":"app","client_secret":"hunter2"}').decode()
        assert "invalid_client" in run_failing(
            "topics", secure.url, o=options("data:application/json;base64," + invalid_secret)
        )
        with start_command(
            "read",
            secure.url,
            "--topic",
            name,
            "--follow",
            "--to",
            "jsonl",
            stdout=subprocess.PIPE,
            o=options(f"file://{tmp_path}/key.json"),
        ) as process:
            process.stdout.readline()
            time.sleep(0.5)
            before = (get_consumer_addresses(), len(requests))
            time.sleep(6)
            assert (get_consumer_addresses(), process.poll()) == (before[0], None)
            assert len(requests) > before[1]


def test_tls_and_mutual_tls(secure, tls, name):
    trust = {"tlsTrustCertsFilePath": tls / "ca.pem"}
    stores = {
        "useKeyStoreTls": "true",
        "tlsTrustStoreType": "JKS",
        "tlsTrustStorePath": tls / "ca.jks",
        "tlsTrustStorePassword": "secret",
    }
    for index, options in enumerate(
        [
            token_options("both") | client_options(**trust),
            client_options("AuthenticationTls", f"tlsCertFile:{tls}/client.pem,tlsKeyFile:{tls}/client.key", **trust),
            client_options(
                "AuthenticationTls", {"tlsCertFile": f"{tls}/client.pem", "tlsKeyFile": f"{tls}/client.key"}, **trust
            ),
            client_options(
                "AuthenticationKeyStoreTls",
                f"keyStoreType:JKS,keyStorePath:{tls}/client.jks,keyStorePassword:secret",
                **stores,
            ),
        ]
    ):
        check_round_trip(TLS_URL, f"{name}-{index}", options)
        run("release", TLS_URL, "--topic", f"{name}-{index}", o=options | {"admin.url": HTTPS_URL})
    mismatched_url = TLS_URL.replace("127.0.0.1", "localhost")
    for url, fields in (
        (TLS_URL, {}),
        (TLS_URL, {"tlsTrustCertsFilePath": tls / "stranger.pem"}),
        (mismatched_url, trust),
    ):
        assert "TLS failed" in run_failing("topics", url, o=token_options("both") | client_options(**fields))
    run(
        "topics",
        mismatched_url,
        o=token_options("both") | client_options(tlsHostnameVerificationEnable="false", **trust),
    )
    run("topics", TLS_URL, o=token_options("both") | client_options(tlsAllowInsecureConnection="true"))
    untrusted_options = client_options(
        "AuthenticationTls", f"tlsCertFile:{tls}/stranger.pem,tlsKeyFile:{tls}/stranger.key", **trust
    )
    assert "failed" in run_failing("topics", TLS_URL, o=untrusted_options)
    assert "TLS" in run_failing("topics", TLS_URL.replace("+ssl", ""), o=token_options("both"))


def test_tls_protocols_and_ciphers_are_enforced(secure, tls, name):
    options = token_options("both") | client_options(tlsTrustCertsFilePath=tls / "ca.pem")
    write({"value": ["a"]}, secure.url, "--topic", name, o=token_options("both"))
    with TlsRelay(tls, SECURE_PORT) as broker, TlsRelay(tls, SECURE_PORT + 1) as admin:
        for fields, expected in [
            ({"tlsProtocols": "TLSv1.2"}, "TLSv1.2"),
            ({"tlsCiphers": "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"}, "ECDHE-RSA-AES128-GCM-SHA256"),
            ({"tlsCiphers": '["TLS_CHACHA20_POLY1305_SHA256"]'}, "TLS_CHACHA20_POLY1305_SHA256"),
        ]:
            admin_url = {"admin.url": f"https://{admin.address}"}
            run(
                "release",
                f"pulsar+ssl://{broker.address}",
                "--topic",
                name,
                o=options | client_options(**fields) | admin_url,
            )
            for relay in broker, admin:
                assert {expected in handshake for handshake in relay.handshakes} == {True}
                relay.handshakes.clear()
    with TlsRelay(tls, SECURE_PORT, is_tls12_only=True) as tls12_relay:
        assert "TLS failed" in run_failing(
            "topics", f"pulsar+ssl://{tls12_relay.address}", o=options | client_options(tlsProtocols="TLSv1.3")
        )
        assert not tls12_relay.handshakes


def test_tls_options_with_a_plaintext_url_are_rejected(secure, tls, name):
    trust = client_options(tlsTrustCertsFilePath=tls / "ca.pem")
    admin_trust = {"pulsar.admin.tlsTrustCertsFilePath": tls / "ca.pem"}
    for url, admin_url, options, reason in [
        (secure.url, HTTPS_URL, trust, "not `pulsar+ssl://`"),
        (secure.url, secure.admin_url, client_options(tlsProtocols="TLSv1.3"), "not `pulsar+ssl://`"),
        (secure.url, secure.admin_url, admin_trust, "`admin.url` is plaintext"),
        (TLS_URL, secure.admin_url, trust, "would be sent to `admin.url` in plaintext"),
    ]:
        assert reason in run_failing(
            "topics", url, o=token_options("both") | options | {"admin.url": admin_url}, status=2
        )
    write({"value": ["a"]}, secure.url, "--topic", name, o=token_options("both"))
    run("release", secure.url, "--topic", name, o=token_options("both") | admin_trust | {"admin.url": HTTPS_URL})


def test_lookups_through_a_proxy(pulsar, name):
    targets = []

    def on_request(command_type, fields, data):
        targets.extend([fields.get(6)] * (command_type == 2))
        return (
            encode_frame(2, *((tag, value) for tag, value in fields.items() if tag != 6)) if command_type == 2 else data
        )

    with run_proxy(pulsar, on_request, rewrite_lookup) as url:
        check_round_trip(url, name, {})
    assert set(targets) == {None, b"127.0.0.1:1"}


def test_a_broker_without_feature_flags_gets_no_lookup_of_a_missing_topic(pulsar, name):
    requested_topics = []

    def on_request(command_type, fields, data):
        requested_topics.extend([fields[1].decode()] if command_type == 21 else [])
        return data

    def on_reply(command_type, fields, data):
        return (
            encode_frame(3, (1, b"Pulsar Server3.0.0"), (2, 20), (3, 5 << 20))
            if command_type == 3
            else rewrite_lookup(command_type, fields, data)
        )

    with run_proxy(pulsar, on_request, on_reply) as url:
        check_round_trip(url, name, {})
        assert "does not exist" in run_failing("read", url, "--topic", name + "-missing")
    assert set(requested_topics) == {to_full_name(name)}


def test_an_unresponsive_broker_causes_a_timeout_error(pulsar, name):
    pulsar.send(name, ["a"])
    with run_proxy(pulsar, lambda command_type, _, data: b"" if command_type == 11 else data, rewrite_lookup) as url:
        assert "fetch timed out after 1500 ms" in run_failing(
            "read", url, "--topic", name, pollTimeoutMs=1500, failOnDataLoss="false"
        )
    with run_proxy(pulsar, lambda command_type, _, data: b"" if command_type == 6 else data, rewrite_lookup) as url:
        error = write({"value": [b"b"]}, url, "--topic", name, o={"pulsar.producer.sendTimeoutMs": 500}, status=1)
        assert "no receipt arrived within 500 ms" in error
        assert "(0 rows were acknowledged)" in error


def test_a_stalled_reader_is_reopened(pulsar, name):
    pulsar.send(name, ["a"])
    dropped_frames = []

    def on_request(command_type, _, data):
        if command_type == 11 and not dropped_frames:
            dropped_frames.append(data)
            return b""
        return data

    with run_proxy(pulsar, on_request, rewrite_lookup) as url:
        assert get_column(read(url, "--topic", name, pollTimeoutMs=10_000), "value") == [b"a"]
    assert dropped_frames


def test_a_corrupt_entry_is_an_error(pulsar, name):
    pulsar.send(name, ["abc"])
    with run_proxy(
        pulsar,
        lambda *frame: frame[2],
        lambda command_type, fields, data: (
            data[:-1] + b"x" if command_type == 9 else rewrite_lookup(command_type, fields, data)
        ),
    ) as url:
        assert "checksum mismatch" in run_failing("read", url, "--topic", name, "--mode", "PERMISSIVE")
