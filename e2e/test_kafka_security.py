"""SASL, TLS and ACLs, with the options written as for the Java client."""

import base64
import collections
import contextlib
import json
import subprocess
import time

import pyarrow as pa
import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from harness import (
    Relay,
    TlsRelay,
    build_command,
    follow_rows,
    get_column,
    read,
    run,
    run_failing,
    run_java,
    serve_http,
    terminate,
    wait_until,
    write,
)
from kafka_support import (
    MUTUAL_TLS,
    PORT,
    SASL,
    SASL_TLS,
    SECURITY,
    SHORT_SESSIONS,
    SHORT_SESSIONS_RELAY,
    TLS12_ONLY,
    TLS13_ONLY,
)


def make_kafka_options(**properties):
    return {"kafka." + name.replace("_", "."): value for name, value in properties.items()}


def make_sasl_options(user, password, mechanism="PLAIN", protocol="SASL_PLAINTEXT"):
    module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
    jaas = f'{SECURITY}.{module} required username="{user}" password="{password}";'
    return make_kafka_options(security_protocol=protocol, sasl_mechanism=mechanism, sasl_jaas_config=jaas)


def check_round_trip(kafka, topic, port, options):
    write({"value": ["a"]}, f"kafka://127.0.0.1:{port}", "--topic", kafka.create(topic), o=options)
    assert get_column(read(f"kafka://127.0.0.1:{port}", "--topic", topic, o=options), "value") == [b"a"]


def collect_errors(url, topic, options):
    """Returns the errors of a read and a write, which must both fail within seconds."""
    started = time.monotonic()
    errors = [
        run_failing("read", url, "--topic", topic, o=options),
        write({"value": ["a"]}, url, "--topic", topic, o=options, status=1),
    ]
    assert time.monotonic() - started < 15
    return errors


@pytest.fixture(scope="module")
def scram(kafka):
    for mechanism in ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512:
        upsertion = UserScramCredentialUpsertion("alice", ScramCredentialInfo(mechanism, 4096), b"secret")
        kafka.admin.alter_user_scram_credentials([upsertion])["alice"].result()
    time.sleep(0.5)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_sasl(kafka, scram, tls, name, mechanism):
    check_round_trip(kafka, name, SASL, make_sasl_options("alice", "secret", mechanism))
    trust = make_kafka_options(ssl_truststore_location=tls / "ca.jks", ssl_truststore_password="secret")
    check_round_trip(
        kafka, name + "-tls", SASL_TLS, make_sasl_options("alice", "secret", mechanism, "SASL_SSL") | trust
    )
    for error in collect_errors(f"kafka://127.0.0.1:{SASL}", name, make_sasl_options("alice", "hunter2", mechanism)):
        assert "authentication failed" in error
        assert "hunter2" not in error


def test_scram_escapes_the_user_name_and_does_not_normalize_the_password(kafka):
    user, password = "a=b,c", "\u2168\u00ad"
    credential_info = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 16384)
    upsertion = UserScramCredentialUpsertion(user, credential_info, password.encode())
    kafka.admin.alter_user_scram_credentials([upsertion])[user].result()
    url = f"kafka://127.0.0.1:{SASL}"
    command = build_command("topics", url, o=make_sasl_options(user, password, "SCRAM-SHA-512"))
    wait_until(lambda: subprocess.run(command, capture_output=True, check=False).returncode == 0)
    assert "authentication failed" in run_failing("topics", url, o=make_sasl_options(user, "IX", "SCRAM-SHA-512"))


@pytest.mark.slow
def test_a_delegation_token(kafka, name):
    token_id, hmac = run_java("kafka", "CreateDelegationToken.java", f"127.0.0.1:{SASL}", "alice", "secret").split()[
        -2:
    ]
    options = make_sasl_options(token_id, hmac, "SCRAM-SHA-256")
    assert "authentication failed" in run_failing("topics", f"kafka://127.0.0.1:{SASL}", o=options)
    options["kafka.sasl.jaas.config"] = options["kafka.sasl.jaas.config"].replace(";", " tokenauth=true;")
    check_round_trip(kafka, name, SASL, options)


def test_sasl_on_a_port_without_it_fails_fast(kafka, name):
    for error in collect_errors(kafka.url, name, make_sasl_options("alice", "secret")):
        assert "the port does not use SASL" in error


def make_token_response(lifetime_seconds):
    segments = [{"alg": "none"}, {"sub": "alice", "exp": time.time() + lifetime_seconds}]
    encoded = [base64.urlsafe_b64encode(json.dumps(segment).encode()).decode().rstrip("=") for segment in segments]
    return 200, {"access_token": ".".join([*encoded, ""]), "expires_in": lifetime_seconds}


def make_oauth_options(settings, **extra_options):
    jaas = f"{SECURITY}.oauthbearer.OAuthBearerLoginModule required {settings};"
    return make_kafka_options(
        security_protocol="SASL_PLAINTEXT", sasl_mechanism="OAUTHBEARER", sasl_jaas_config=jaas, **extra_options
    )


def test_oauthbearer(kafka, name):
    def handle_request(_, headers, body):
        if headers["Authorization"] != "Basic " + base64.b64encode(b"app:secret").decode():
            return 401, {"error": "invalid_client"}
        assert body == "grant_type=client_credentials&scope=a%20b"
        return make_token_response(600)

    with serve_http(handle_request) as (url, _):
        extra_options = {
            "sasl_oauthbearer_token_endpoint_url": url,
            "sasl_login_callback_handler_class": f"{SECURITY}.oauthbearer.OAuthBearerLoginCallbackHandler",
        }
        check_round_trip(
            kafka,
            name,
            SASL,
            make_oauth_options(
                'clientId="app" clientSecret="secret" scope="a b" extension_logicalCluster="c1"', **extra_options
            ),
        )
        for error in collect_errors(
            f"kafka://127.0.0.1:{SASL}",
            name,
            make_oauth_options('clientId="app" clientSecret="hunter2"', **extra_options),
        ):
            assert "invalid_client" in error
            assert "hunter2" not in error
    check_round_trip(kafka, name + "-unsecured", SASL, make_oauth_options('unsecuredLoginStringClaim_sub="alice"'))


def test_a_rejected_token_is_reported_with_the_brokers_challenge(kafka, tmp_path, name):
    token = make_token_response(-600)[1]["access_token"]
    (tmp_path / "token").write_text(token)
    options = make_oauth_options("", sasl_oauthbearer_token_endpoint_url=f"file://{tmp_path}/token")
    for error in collect_errors(f"kafka://127.0.0.1:{SASL}", name, options):
        assert "authentication failed" in error
        assert "invalid_token" in error
        assert token not in error


@pytest.mark.parametrize(("is_encoded", "expected"), [("false", b"app:1:a+b/c"), ("true", b"app%3A1:a%2Bb%2Fc")])
def test_oauth_credentials_are_percent_encoded_on_request(kafka, is_encoded, expected):
    with serve_http(lambda *_: make_token_response(600)) as (url, requests):
        options = make_oauth_options(
            'clientId="app:1" clientSecret="a+b/c"',
            sasl_oauthbearer_token_endpoint_url=url,
            sasl_oauthbearer_header_urlencode=is_encoded,
        )
        run("topics", f"kafka://127.0.0.1:{SASL}", o=options)
    assert {headers["Authorization"] for _, headers, _ in requests} == {"Basic " + base64.b64encode(expected).decode()}


class AuthenticationCounter(Relay):
    """Counts the SCRAM and OAUTHBEARER authentications on each connection."""

    def __init__(self):
        self.counts = {b"n,,n=alice": collections.Counter(), b"auth=Bearer": collections.Counter()}
        super().__init__(SHORT_SESSIONS_RELAY, SHORT_SESSIONS)

    def forward(self, source, sink, is_response):
        with contextlib.suppress(OSError), source:
            while data := source.recv(1 << 16):
                for marker, counter in self.counts.items():
                    counter[source] += data.count(marker)
                sink.sendall(data)
            sink.close()

    def get_renewal_count(self):
        """Returns the number of renewals that both mechanisms have reached on one connection."""
        return min(max([0, *counter.copy().values()]) for counter in self.counts.values()) - 1


def test_sessions_are_renewed_during_a_write_and_a_follow(kafka, scram, name):
    arguments = [f"kafka://127.0.0.1:{SHORT_SESSIONS_RELAY}", "--topic", kafka.create(name)]
    write_command = build_command("write", *arguments, "-", o=make_sasl_options("alice", "secret", "SCRAM-SHA-256"))
    with contextlib.ExitStack() as stack:
        relay = stack.enter_context(contextlib.closing(AuthenticationCounter()))
        url, token_requests = stack.enter_context(serve_http(lambda *_: make_token_response(4)))
        options = make_oauth_options('clientId="app" clientSecret="secret"', sasl_oauthbearer_token_endpoint_url=url)
        reader, rows = stack.enter_context(follow_rows(*arguments, startingOffsets="earliest", o=options))
        writer = stack.enter_context(subprocess.Popen(write_command, stdin=subprocess.PIPE, bufsize=0))
        offsets = []
        with pa.ipc.new_stream(writer.stdin, pa.schema({"value": pa.string()})) as stream:

            def transfer_batch():
                stream.write_table(pa.table({"value": ["a"] * 100}))
                offsets.extend(next(rows)["offset"] for _ in range(100))
                return relay.get_renewal_count() >= 2

            wait_until(transfer_batch)
        writer.stdin.close()
        assert writer.wait(20) == 0
        terminate(reader)
    assert offsets == list(range(len(kafka.receive(name))))
    assert len(token_requests) >= 2


@pytest.mark.parametrize("kind", ["JKS", "PKCS12", "PEM", "encrypted PEM", "inline PEM"])
def test_mutual_tls(kafka, tls, tmp_path, name, kind):
    key, certificate = (tls / "client.key").read_text(), (tls / "client.pem").read_text()
    if kind == "inline PEM":
        inline = {
            "ssl_truststore_certificates": (tls / "ca.pem").read_text(),
            "ssl_keystore_key": key,
            "ssl_keystore_certificate_chain": certificate,
        }
        stores = {name: text.replace("\n", " ") for name, text in inline.items()}
    elif "PEM" in kind:
        stores = {"ssl_truststore_location": tls / "ca.pem", "ssl_keystore_location": tmp_path / "both.pem"}
        if kind == "encrypted PEM":
            key = subprocess.check_output(
                ["openssl", "pkcs8", "-topk8", "-in", tls / "client.key", "-passout", "pass:secret"]
            ).decode()
            stores["ssl_key_password"] = "secret"
        (tmp_path / "both.pem").write_text(key + certificate)
    else:
        extension = {"JKS": "jks", "PKCS12": "p12"}[kind]
        stores = {
            "ssl_truststore_location": tls / f"ca.{extension}",
            "ssl_keystore_location": tls / f"client.{extension}",
            "ssl_truststore_password": "secret",
            "ssl_keystore_password": "secret",
        }
    kind = kind.split()[-1]
    check_round_trip(
        kafka,
        name,
        MUTUAL_TLS,
        make_kafka_options(security_protocol="SSL", ssl_truststore_type=kind, ssl_keystore_type=kind, **stores),
    )


def test_certificates_that_are_not_trusted(kafka, tls, name):
    valid_options = make_kafka_options(
        security_protocol="SSL",
        ssl_truststore_location=tls / "ca.jks",
        ssl_keystore_location=tls / "client.p12",
        ssl_keystore_password="secret",
    )
    url, wrong_hostname_url = f"kafka://127.0.0.1:{MUTUAL_TLS}", f"kafka://localhost:{MUTUAL_TLS}"
    cases = [
        (url, valid_options | make_kafka_options(ssl_truststore_location=tls / "stranger.pem")),
        (url, make_kafka_options(security_protocol="SSL")),
        (url, valid_options | make_kafka_options(ssl_keystore_location=tls / "stranger.jks")),
        (url, valid_options | make_kafka_options(ssl_keystore_location="")),
        (wrong_hostname_url, valid_options),
    ]
    for address, options in cases:
        for error in collect_errors(address, name, options):
            assert "TLS failed" in error
    run("topics", wrong_hostname_url, o=valid_options | make_kafka_options(ssl_endpoint_identification_algorithm=""))
    for store in "client.jks", "client.p12":
        wrong_password = valid_options | make_kafka_options(
            ssl_keystore_location=tls / store, ssl_keystore_password="hunter2"
        )
        assert "`kafka.ssl.keystore.location`: its password is wrong" in run_failing(
            "topics", url, o=wrong_password, status=2
        )


@pytest.mark.parametrize(
    ("setting", "accepting_port", "rejecting_port"),
    [
        ({"ssl_enabled_protocols": "TLSv1.3"}, TLS13_ONLY, TLS12_ONLY),
        ({"ssl_enabled_protocols": "TLSv1.1, TLSv1.2"}, TLS12_ONLY, TLS13_ONLY),
        ({"ssl_cipher_suites": "TLS_AES_256_GCM_SHA384"}, MUTUAL_TLS, TLS12_ONLY),
        ({"ssl_cipher_suites": "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"}, TLS12_ONLY, TLS13_ONLY),
        ({"ssl_cipher_suites": "TLS_CHACHA20_POLY1305_SHA256"}, MUTUAL_TLS, TLS12_ONLY),
        ({"ssl_cipher_suites": "ECDHE-RSA-AES256-GCM-SHA384"}, MUTUAL_TLS, TLS12_ONLY),
    ],
)
def test_tls_protocols_and_ciphers_are_enforced(kafka, tls, name, setting, accepting_port, rejecting_port):
    options = make_kafka_options(
        security_protocol="SSL",
        ssl_truststore_location=tls / "ca.pem",
        ssl_keystore_location=tls / "client.p12",
        ssl_keystore_password="secret",
        **setting,
    )
    check_round_trip(kafka, name, accepting_port, options)
    for error in collect_errors(f"kafka://127.0.0.1:{rejecting_port}", name, options):
        assert "TLS failed" in error


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ({"ssl_enabled_protocols": "TLSv1.2"}, ("ECDHE-RSA-AES256-GCM-SHA384", "TLSv1.2")),
        ({"ssl_cipher_suites": "TLS_AES_128_GCM_SHA256"}, ("TLS_AES_128_GCM_SHA256", "TLSv1.3")),
        ({"ssl_cipher_suites": "HIGH:!AES", "ssl_protocol": "TLSv1.2"}, ("ECDHE-RSA-CHACHA20-POLY1305", "TLSv1.2")),
    ],
)
def test_an_excluded_protocol_or_cipher_is_not_offered(kafka, tls, setting, expected):
    with TlsRelay(tls, PORT) as relay:
        options = make_kafka_options(security_protocol="SSL", ssl_ca_location=tls, **setting)
        run("topics", f"kafka://{relay.address}", o=options)
    assert set(relay.handshakes) == {expected}


def test_security_options_that_would_be_ignored_are_rejected(kafka, tls, name):
    for options, reason in [
        (
            make_sasl_options("alice", "hunter2") | make_kafka_options(ssl_truststore_location=tls / "ca.pem"),
            "plaintext protocol",
        ),
        (make_kafka_options(security_protocol="PLAINTEXT", ssl_ca_location=tls / "ca.pem"), "plaintext protocol"),
        (make_sasl_options("alice", "hunter2", protocol="PLAINTEXT"), "does not use SASL"),
        (make_kafka_options(security_protocol="SSL", ssl_enabled_protocols="TLSv1.1"), "no supported protocol"),
        (
            make_kafka_options(security_protocol="SSL", ssl_cipher_suites="TLS_RSA_WITH_NULL_MD5"),
            "no supported cipher suite",
        ),
        (make_kafka_options(security_protocol="SSL", ssl_trustmanager_algorithm="Spiffe"), "PKIX"),
        (make_kafka_options(interceptor_classes="com.example.EncryptingInterceptor"), "does not run"),
    ]:
        error = write({"value": ["a"]}, kafka.url, "--topic", name, o=options, status=2)
        assert reason in error
        assert "hunter2" not in error


def test_a_read_only_principal(kafka, tmp_path, name):
    url, reader = f"kafka://127.0.0.1:{SASL}", make_sasl_options("reader", "secret")
    kafka.send(kafka.create(name), ["a"])

    def grant_permission(operation):
        rule = AclBinding(
            ResourceType.TOPIC,
            name,
            ResourcePatternType.LITERAL,
            "User:reader",
            "*",
            operation,
            AclPermissionType.ALLOW,
        )
        kafka.admin.create_acls([rule])[rule].result()
        time.sleep(0.3)

    assert f"has no READ permission on topic `{name}`" in run_failing("read", url, "--topic", name, o=reader)
    grant_permission(AclOperation.DESCRIBE)
    wait_until(lambda: name in run("topics", url, o=reader).stdout.decode())
    assert f"has no READ permission on topic `{name}`" in run_failing("read", url, "--topic", name, o=reader)
    grant_permission(AclOperation.READ)
    assert get_column(read(url, "--topic", name, o=reader), "value") == [b"a"]
    assert get_column(read(url, "--topic", name, "--checkpoint", tmp_path / "a", o=reader), "value") == [b"a"]
    assert "secret" not in (tmp_path / "a/checkpoint.json").read_text()
    assert "has no READ permission on the group" in run_failing(
        "read", url, "--topic", name, "--checkpoint", tmp_path / "b", commitProgress="true", o=reader
    )
    assert "has no WRITE permission" in write({"value": ["b"]}, url, "--topic", name, o=reader, status=1)


def test_the_wrong_protocol_fails_fast(kafka, name):
    for error in collect_errors(f"kafka://127.0.0.1:{MUTUAL_TLS}", name, {}):
        assert "the port requires TLS" in error
