"""The properties of Kafka's Java client and of librdkafka, whose names and defaults come from those clients."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import confluent_kafka
import pytest
from harness import get_column, read, run, run_failing, run_java, write
from kafka_support import MUTUAL_TLS, PORT, SASL, SASL_TLS

# The clients' defaults for these contradict how colstream reads.
REJECTED_READ_DEFAULTS = {"auto.offset.reset", "enable.auto.commit", "auto.commit.enable", "allow.auto.create.topics"}
NEVER_IGNORED = {
    "read": {"isolation.level", "check.crcs", "max.partition.fetch.bytes", "ssl.endpoint.identification.algorithm"},
    "write": {"acks", "enable.idempotence", "retries", "batch.size", "delivery.timeout.ms", "ssl.cipher.suites"},
}


def add_prefix(properties):
    return {f"kafka.{name}": value for name, value in properties.items()}


def check_round_trip(kafka, topic, port, properties):
    url, options = f"kafka://127.0.0.1:{port}", add_prefix(properties)
    write({"value": ["a", "b"]}, url, "--topic", kafka.create(topic), o=options)
    assert get_column(read(url, "--topic", topic, o=options), "value") == [b"a", b"b"]


@pytest.fixture(scope="module")
def java_defaults(kafka):
    return dict(line.split("=", 1) for line in run_java("kafka", "ConfigNames.java").splitlines())


@pytest.fixture(scope="module")
def librdkafka_defaults(tmp_path_factory):
    """Parses the table of properties that the librdkafka in confluent-kafka's wheel prints."""
    [library] = Path(confluent_kafka.__file__).parent.parent.glob("confluent_kafka.libs/librdkafka*")
    path = tmp_path_factory.mktemp("librdkafka") / "properties.md"
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    file = ctypes.c_void_p(libc.fopen(bytes(path), b"w"))
    ctypes.CDLL(library).rd_kafka_conf_properties_show(file)
    libc.fclose(file)
    rows = [[cell.strip() for cell in line.split(" | ")] for line in path.read_text().splitlines()]
    return {row[0]: row[3] for row in rows if len(row) > 4 and row[1] in ("*", "C", "P")}


@pytest.mark.parametrize("client", ["java", "librdkafka"])
@pytest.mark.parametrize("protocol", ["PLAINTEXT", "SASL_SSL"])
def test_a_file_with_every_property_works_for_both_roles(request, kafka, tls, tmp_path, name, client, protocol):
    properties = dict(request.getfixturevalue(f"{client}_defaults"))
    assert len(properties) > 130
    address = f"127.0.0.1:{PORT if protocol == 'PLAINTEXT' else SASL_TLS}"
    properties |= {"bootstrap.servers": address, "security.protocol": protocol}
    if protocol == "SASL_SSL":
        properties |= {"sasl.mechanism": "PLAIN", "sasl.username": "alice", "sasl.password": "secret"}
        properties["ssl.ca.location"] = tls / "ca.pem"

    def save_properties(excluded_names=()):
        path = tmp_path / "client.properties"
        lines = [f"kafka.{key}={value}\n" for key, value in properties.items() if key not in excluded_names]
        path.write_text("".join(lines))
        return f"kafka://{address}", "--topic", name, "--options", path

    kafka.create(name)
    logs = {"write": write({"value": ["a"]}, *save_properties())}
    assert "use `startingOffsets`" in run_failing("read", *save_properties(), status=2)
    result = run("read", *save_properties(REJECTED_READ_DEFAULTS), "--to", "jsonl", valueFormat="string")
    assert b'"value":"a"' in result.stdout
    logs["read"] = result.stderr.decode()
    for role, log in logs.items():
        ignored_names = set(re.findall(r"option `kafka\.(\S+)` .* has no effect", log))
        assert {"session.timeout.ms", "client.rack", "isolation.level" if role == "write" else "acks"} <= ignored_names
        assert not ignored_names & NEVER_IGNORED[role]


def test_the_smallest_sizes_and_unlimited_timeouts_work(kafka, name):
    zero_names = "batch.size buffer.memory linger.ms fetch.max.bytes max.partition.fetch.bytes message.timeout.ms"
    unlimited_names = "max.block.ms request.timeout.ms default.api.timeout.ms socket.connection.setup.timeout.ms"
    properties = dict.fromkeys(zero_names.split(), 0) | dict.fromkeys(unlimited_names.split(), 2**63 - 1)
    check_round_trip(kafka, name, PORT, properties | {"metadata.max.age.ms": 0, "connections.max.idle.ms": -1})


@pytest.mark.parametrize("form", ["files", "directory", "inline", "encrypted key", "with Java's stores"])
def test_librdkafkas_certificate_properties(kafka, tls, tmp_path, name, form):
    paths = {"ca": tls / "ca.pem", "certificate": tls / "client.pem", "key": tls / "client.key"}
    properties = {f"ssl.{kind}.location": path for kind, path in paths.items()}
    if form == "directory":
        shutil.copy(tls / "ca.pem", tmp_path)
        properties["ssl.ca.location"] = tmp_path
    elif form == "inline":
        properties = {f"ssl.{kind}.pem": path.read_text() for kind, path in paths.items()}
    elif form == "encrypted key":
        command = ["openssl", "rsa", "-traditional", "-aes256", "-in", paths["key"], "-passout", "pass:secret"]
        del properties["ssl.key.location"]
        properties |= {"ssl.key.pem": subprocess.check_output(command, text=True), "ssl.key.password": "secret"}
    elif form == "with Java's stores":
        properties |= {"ssl.ca.location": tls / "stranger.pem", "ssl.truststore.location": tls / "ca.jks"}
        properties |= {"ssl.keystore.location": tls / "client.p12", "ssl.keystore.password": "secret"}
        conflicting = properties | {"security.protocol": "ssl", "ssl.keystore.location": tls / "stranger.p12"}
        assert "different client certificates" in run_failing("topics", kafka.url, o=add_prefix(conflicting), status=2)
    check_round_trip(kafka, name, MUTUAL_TLS, properties | {"security.protocol": "ssl"})


def test_certificate_verification_can_be_disabled(kafka, tls, name):
    properties = {"security.protocol": "sasl_ssl", "ssl.ca.location": tls / "stranger.pem"}
    properties |= {"sasl.mechanisms": "PLAIN", "sasl.username": "alice", "sasl.password": "secret"}
    assert "TLS failed" in run_failing("topics", f"kafka://127.0.0.1:{SASL_TLS}", o=add_prefix(properties))
    check_round_trip(kafka, name, SASL_TLS, properties | {"enable.ssl.certificate.verification": "false"})


def test_librdkafkas_unsigned_token(kafka, name):
    properties = {
        "security.protocol": "sasl_plaintext",
        "sasl.mechanisms": "OAUTHBEARER",
        "enable.sasl.oauthbearer.unsecure.jwt": "true",
        "sasl.oauthbearer.config": "principal=alice scope=a,b extension_traceId=1",
    }
    check_round_trip(kafka, name, SASL, properties)
