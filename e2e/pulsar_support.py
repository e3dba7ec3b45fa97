"""Pulsar brokers, through the official Python client and the admin API."""

import base64
import contextlib
import hashlib
import hmac
import json
import logging
import socket
import struct
import subprocess
import threading
import time
import urllib.error
import urllib.request

import pulsar as official
import pytest
from harness import Server, wait_until
from kafka_support import avro

PORT, SECOND_PORT, SECURE_PORT = 16650, 16660, 16670
RELAY_TARGET_PORT, RELAY_PORT = PORT + 4, PORT + 5
TOKEN_KEY = b"0123456789abcdef" * 2
PLUGIN_PACKAGE = "org.apache.pulsar.client.impl.auth."
NO_RETENTION = {"retention_policies": {"retentionTimeInMinutes": 0, "retentionSizeInMB": 0}}
CLIENT_LOGGER = logging.getLogger("pulsar")
CLIENT_LOGGER.setLevel(logging.CRITICAL)


def to_full_name(topic):
    return "persistent://" + (topic if "/" in topic else f"public/default/{topic}")


class AvroDefinition(official.schema.Schema):
    """Encodes Avro with fastavro, and registers the schema unchanged."""

    def __init__(self, schema):
        super().__init__(None, official._pulsar.SchemaType.AVRO, schema, "AVRO")
        self.schema = schema

    def encode(self, value):
        return value if isinstance(value, bytes) else avro(self.schema, value)

    def decode(self, data):
        return data


class Pulsar:
    def __init__(self, server, token=None):
        self.server, self.token = server, token
        self.url, self.admin_url = f"pulsar://127.0.0.1:{server.port}", f"http://127.0.0.1:{server.port + 1}"
        self.client = official.Client(
            self.url, logger=CLIENT_LOGGER, authentication=token and official.AuthenticationToken(token)
        )
        # The broker accepts requests shortly before it has created its default namespace.
        wait_until(
            lambda: (
                "public" in self.call_admin_api("GET", "tenants")
                and "public/default" in self.call_admin_api("GET", "namespaces/public")
            )
        )

    def call_admin_api(self, method, path, body=None):
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {self.token}"} if self.token else {}
        )
        url = f"{self.admin_url}/admin/v2/{path}"
        while True:
            try:
                with urllib.request.urlopen(
                    urllib.request.Request(
                        url, None if body is None else json.dumps(body).encode(), headers, method=method
                    )
                ) as response:
                    return json.loads(response.read() or "null")
            except urllib.error.HTTPError as error:
                if error.code != 307:
                    raise AssertionError(error.read()) from None
                url = error.headers["Location"]

    def call_topic_api(self, method, topic, rest="", body=None):
        return self.call_admin_api(method, to_full_name(topic).replace("://", "/") + rest, body)

    def create(self, topic, partitions=0):
        self.call_topic_api("PUT", topic, *(("/partitions", partitions) if partitions else ()))
        return topic

    def create_namespace(self, name, **policies):
        """Creates a namespace with one bundle and no schema compatibility checks, and returns a topic name in it."""
        self.call_admin_api(
            "PUT",
            f"namespaces/public/{name}",
            {"bundles": {"numBundles": 1}, "schema_compatibility_strategy": "ALWAYS_COMPATIBLE", **policies},
        )
        return f"public/{name}/t"

    def list_topics(self):
        return self.call_admin_api("GET", "namespaces/public/default/topics")

    def list_subscriptions(self, topic):
        return sorted(self.call_topic_api("GET", topic, "/internalStats")["cursors"])

    def get_cursors(self, topic):
        """Returns the cursors of the durable subscriptions, by name."""
        durable = [
            name
            for name, stats in self.call_topic_api("GET", topic, "/stats")["subscriptions"].items()
            if stats["durable"]
        ]
        return {
            name: stats
            for name, stats in self.call_topic_api("GET", topic, "/internalStats")["cursors"].items()
            if name in durable
        }

    def get_schema(self, topic):
        return self.call_admin_api("GET", to_full_name(topic).replace("persistent:/", "schemas") + "/schema")

    def expire_backlog(self, topic):
        """Acknowledges every message for all subscriptions, as a message TTL does."""

        def is_expired():
            with contextlib.suppress(AssertionError):  # The broker rejects the call while no message is old enough.
                self.call_topic_api("POST", topic, "/all_subscription/expireMessages/0")
            subscriptions = self.call_topic_api("GET", topic, "/stats")["subscriptions"].values()
            return not any(stats["msgBacklog"] for stats in subscriptions if stats["durable"])

        wait_until(is_expired)

    def trim(self, topic):
        """Waits until only the current ledger is left. The namespace must have `NO_RETENTION`."""

        def is_trimmed():
            self.call_topic_api("POST", topic, "/trim")
            return len(self.call_topic_api("GET", topic, "/internalStats")["ledgers"]) == 1

        wait_until(is_trimmed)

    def compact(self, topic):
        self.call_topic_api("PUT", topic, "/compaction")
        wait_until(lambda: self.call_topic_api("GET", topic, "/compaction")["status"] == "SUCCESS")

    def send(self, topic, messages, schema=None, **options):
        """Sends `messages` and returns their ids. With `batching_enabled` they form one batch.

        Each message is a value, or a tuple of a value and keyword arguments for the official `send`.
        """
        schema = {"schema": AvroDefinition(schema) if isinstance(schema, dict) else schema} if schema else {}
        producer, ids = (
            self.client.create_producer(
                to_full_name(topic), batching_max_publish_delay_ms=10_000, block_if_queue_full=True, **schema, **options
            ),
            [],
        )
        for message in messages:
            value, keywords = message if isinstance(message, tuple) else (message, {})
            value = value.encode() if isinstance(value, str) and not schema else value
            producer.send_async(
                value, lambda result, id: ids.append(result == official.Result.Ok and id.serialize()), **keywords
            )
        producer.flush()
        wait_until(lambda: len(ids) == len(messages))
        producer.close()
        assert all(ids)
        return ids

    def receive(self, topic, **options):
        reader, messages = self.client.create_reader(to_full_name(topic), official.MessageId.earliest, **options), []
        while reader.has_message_available():
            messages.append(reader.read_next(10_000))
        reader.close()
        return messages


def create_standalone(directory, port, *settings, **environment):
    # Pulsar 3.0 does not start on a machine whose network interface reports no speed.
    return Server("pulsar", directory, port, "loadBalancerOverrideBrokerNicSpeedGbps=1", *settings, **environment)


def create_cluster_member(directory, port, *settings):
    # A standalone broker's own client cannot reach a system topic that the other one owns, and topics then never load.
    features = ["loadBalancer", "systemTopic", "topicLevelPolicies"]
    disabled_features = [f"{feature}Enabled=false" for feature in features]
    return create_standalone(directory, port, *disabled_features, *settings, CLUSTER=str(PORT - 1))


@pytest.fixture(scope="session")
def pulsar(servers):
    relay = [
        f"advertisedListeners=main:pulsar://127.0.0.1:{PORT},cut:pulsar://127.0.0.1:{RELAY_PORT}",
        "internalListenerName=main",
        f"bindAddresses=cut:pulsar://127.0.0.1:{RELAY_TARGET_PORT}",
    ]
    # A short keep-alive interval detects unresponsive clients, and a synced journal lets tests kill the broker.
    with create_standalone(
        servers[0] / "pulsar", PORT, *relay, "keepAliveIntervalSeconds=2", "journalSyncData=true"
    ).run_in_background(servers[1]) as server:
        broker = Pulsar(server)
        yield broker
        broker.client.close()


@pytest.fixture(scope="session")
def secure(servers, tls):
    (tls / "token.key").write_bytes(TOKEN_KEY)
    password_hash = subprocess.check_output(["openssl", "passwd", "-apr1", "secret"], text=True)
    (tls / "htpasswd").write_text(f"both:{password_hash}")
    provider = "org.apache.pulsar.broker.authentication.AuthenticationProvider"
    settings = {
        "authenticationEnabled": "true",
        "authorizationEnabled": "true",
        "authenticationProviders": f"{provider}Token,{provider}Tls,{provider}Basic",
        "basicAuthConf": f"file://{tls}/htpasswd",
        "superUserRoles": "admin",
        "tokenSecretKey": f"file://{tls}/token.key",
        "authenticationRefreshCheckSeconds": 1,
        "brokerClientAuthenticationPlugin": PLUGIN_PACKAGE + "AuthenticationToken",
        "brokerClientAuthenticationParameters": "token:" + create_jwt(TOKEN_KEY, sub="admin"),
        "brokerServicePortTls": SECURE_PORT + 2,
        "webServicePortTls": SECURE_PORT + 3,
        "tlsCertificateFilePath": tls / "server.pem",
        "tlsKeyFilePath": tls / "server.key",
        "tlsTrustCertsFilePath": tls / "ca.pem",
    }
    with create_standalone(
        servers[0] / "secure", SECURE_PORT, *(f"{name}={value}" for name, value in settings.items())
    ).run_in_background(servers[1]) as server:
        broker = Pulsar(server, create_jwt(TOKEN_KEY, sub="admin"))
        for role, permissions in {
            "reader": ["consume"],
            "writer": ["produce"],
            "both": ["consume", "produce"],
            "client": ["consume", "produce"],
        }.items():
            broker.call_admin_api("POST", f"namespaces/public/default/permissions/{role}", permissions)
        yield broker
        broker.client.close()


def create_jwt(key, **claims):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    signed = encode(b'{"alg":"HS256"}') + b"." + encode(json.dumps(claims).encode())
    return (signed + b"." + encode(hmac.digest(key, signed, hashlib.sha256))).decode()


def encode_varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + encode_varint(number >> 7)


def encode_fields(*pairs):
    """Encodes a Protobuf message from (tag, int or bytes) pairs."""
    return b"".join(
        encode_varint(tag << 3) + encode_varint(value)
        if isinstance(value, int)
        else encode_varint(tag << 3 | 2) + encode_varint(len(value)) + value
        for tag, value in pairs
    )


def parse_fields(data):
    """Returns the last value of each tag of a Protobuf message."""
    values, rest = {}, iter(data)

    def read_varint(first):
        return first if first < 128 else first & 127 | read_varint(next(rest)) << 7

    for first in rest:
        key, value = read_varint(first), read_varint(next(rest))
        values[key >> 3] = bytes(next(rest) for _ in range(value)) if key & 7 == 2 else value
    return values


def encode_frame(command_type, *pairs, entry=b""):
    command = encode_fields((1, command_type), (command_type, encode_fields(*pairs)))
    return struct.pack(">II", 4 + len(command) + len(entry), len(command)) + command + entry


def read_frame(stream):
    """Returns the command type, the command's fields and the bytes of the next frame."""
    size = stream.read(4)
    if not size:
        raise ConnectionError
    body = stream.read(struct.unpack(">I", size)[0])
    command = parse_fields(body[4 : 4 + struct.unpack_from(">I", body)[0]])
    return command[1], parse_fields(command.get(command[1], b"")), size + body


@contextlib.contextmanager
def run_proxy(broker, on_request, on_reply):
    """Runs a proxy for `broker`. Each callback maps a frame's command type, fields and bytes to the bytes to forward."""

    def forward(source, sink, transform):
        with contextlib.suppress(OSError), source.makefile("rb") as stream:
            while True:
                sink.sendall(transform(*read_frame(stream)))
        sink.close()

    def accept():
        with contextlib.suppress(OSError):
            while True:
                client_socket, broker_socket = (
                    listener.accept()[0],
                    socket.create_connection(("127.0.0.1", broker.server.port)),
                )
                for arguments in (client_socket, broker_socket, on_request), (broker_socket, client_socket, on_reply):
                    threading.Thread(target=forward, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"pulsar://127.0.0.1:{listener.getsockname()[1]}"


def rewrite_lookup(command_type, fields, data):
    """Rewrites lookup replies to name a broker that is reachable only through the proxy."""
    return (
        encode_frame(24, (1, b"pulsar://127.0.0.1:1"), (3, 1), (4, fields[4]), (8, 1)) if command_type == 24 else data
    )


def pass_through(_command_type, _fields, data):
    return data


class RawProducer:
    """Stores entries that the official clients cannot produce on demand: interleaved chunks, any time, encryption."""

    def __init__(self, broker, topic):
        broker.create(topic)
        broker.receive(topic)
        self.socket = socket.create_connection(("127.0.0.1", broker.server.port))
        self.stream, self.sequence = self.socket.makefile("rb"), 0
        self.send_request(encode_frame(2, (1, b"raw"), (4, 19)), 3)
        self.topic = to_full_name(topic).encode()
        self.attach()
        threading.Thread(target=self.keep_alive, daemon=True).start()

    def keep_alive(self):
        """Sends pongs, since the broker closes a connection that does not respond to its pings."""
        with contextlib.suppress(OSError):
            while True:
                self.socket.sendall(encode_frame(19))
                time.sleep(0.5)

    def attach(self):
        self.id = self.sequence + 1
        self.send_request(encode_frame(5, (1, self.topic), (2, self.id), (3, 1)), 17)

    def send_request(self, request, expected_type):
        self.socket.sendall(request)
        while (response := read_frame(self.stream))[0] != expected_type:
            assert response[0] in (15, 18), response

    def send(self, payload, *extra_fields, time=1000):
        self.sequence += 1
        metadata = encode_fields((1, b"raw"), (2, self.sequence), (3, time), *extra_fields)
        self.send_request(
            encode_frame(
                6, (1, self.id), (2, self.sequence), entry=struct.pack(">I", len(metadata)) + metadata + payload
            ),
            7,
        )

    def send_chunk(self, name, number, count):
        """Sends chunk `number` of `count`. Its payload is the message's `name` followed by `number`."""
        self.send(f"{name}{number}".encode(), (26, name.encode()), (27, count), (28, 2 * count), (29, number))

    def close(self):
        self.stream.close()
        self.socket.close()
