"""The Kafka broker and the registry, through Confluent's own client."""

import contextlib
import io
import json
import time
import urllib.request

import fastavro
import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic
from harness import Server, wait_until

PORT = 19092
SASL, SASL_TLS, MUTUAL_TLS, BEHIND_RELAY, RELAY, TLS12_ONLY, TLS13_ONLY = range(PORT + 2, PORT + 9)
KAFKA2_PORT = 19292
# A listener whose SASL sessions last 1.5 s, and the port that it advertises.
SHORT_SESSIONS, SHORT_SESSIONS_RELAY = PORT + 12, PORT + 13
SECURITY = "org.apache.kafka.common.security"
# No record expires, and compaction, transaction timeouts and quotas take effect promptly.
COMMON_SETTINGS = [
    "log.retention.ms=-1",
    "log.cleaner.backoff.ms=200",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=200",
    "quota.window.num=2",
]


class Kafka:
    def __init__(self, server):
        self.server, self.url = server, f"kafka://127.0.0.1:{server.port}"
        self.config = {"bootstrap.servers": f"127.0.0.1:{server.port}", "log_level": 0}
        self.reconnect()

    def reconnect(self):
        """Replaces the admin client, which may have cached a stopped broker as the controller."""
        self.admin = AdminClient(self.config)

    def partitions(self, topic):
        found = self.admin.list_topics(timeout=30).topics.get(topic)
        return sum(partition.leader >= 0 for partition in found.partitions.values()) if found else 0

    def create(self, topic, partitions=1, assignment=None, **config):
        layout = {"replica_assignment": assignment} if assignment else {}
        self.admin.create_topics([NewTopic(topic, partitions, config=config, **layout)])[topic].result()
        wait_until(lambda: self.partitions(topic) == partitions)
        return topic

    def grow(self, topic, partitions):
        self.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
        wait_until(lambda: self.partitions(topic) == partitions)

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: not self.partitions(topic))

    def delete_before(self, topic, offset):
        for future in self.admin.delete_records([TopicPartition(topic, 0, offset)]).values():
            future.result()

    def producer(self, **config):
        return Producer({**self.config, "enable.idempotence": True, "linger.ms": 1, **config})

    def send(self, topic, messages, producer=None):
        """Each message is a value, or a dict of keyword arguments for `produce`. The default partition is 0."""
        producer, errors = self.producer() if producer is None else producer, []
        for message in messages:
            keywords = {"partition": 0, **(message if isinstance(message, dict) else {"value": message})}
            producer.produce(topic, **keywords, on_delivery=lambda error, _: errors.append(error))
        assert producer.flush(90) == 0
        assert not any(errors)

    def receive(self, topic, **config):
        # librdkafka sometimes never reports the end of a new partition, so a consumer that stalls is replaced.
        for _ in range(6):
            if (messages := self.receive_unless_stalled(topic, config)) is not None:
                return messages
        raise AssertionError(f"six consumers stalled before the end of {topic}")

    def receive_unless_stalled(self, topic, config):
        settings = {"group.id": "e2e", "enable.partition.eof": True, "enable.auto.commit": False}
        with contextlib.closing(Consumer({**self.config, **settings, "fetch.wait.max.ms": 10, **config})) as consumer:
            count, messages, last_progress_time = self.partitions(topic), [], time.monotonic()
            consumer.assign([TopicPartition(topic, index, 0) for index in range(count)])
            while count and time.monotonic() < last_progress_time + 10:
                for message in consumer.consume(10_000, 0.02):
                    last_progress_time = time.monotonic()
                    if message.error() and message.error().code() == KafkaError._PARTITION_EOF:
                        count -= 1
                    else:
                        messages.append(message)
        return None if count else messages


@pytest.fixture(scope="session")
def kafka(servers, tls):
    ports = {
        "PLAINTEXT": PORT,
        "CONTROLLER": PORT + 1,
        "SASL_PLAINTEXT": SASL,
        "SASL_SSL": SASL_TLS,
        "SSL": MUTUAL_TLS,
        "CUT": BEHIND_RELAY,
        "TLS12": TLS12_ONLY,
        "TLS13": TLS13_ONLY,
        "SASL_SHORT": SHORT_SESSIONS,
    }

    def format_listeners(ports):
        return ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())

    protocols = {name: "PLAINTEXT" if name in ("CONTROLLER", "CUT") else name for name in ports}
    protocols |= {"TLS12": "SSL", "TLS13": "SSL", "SASL_SHORT": "SASL_PLAINTEXT"}
    login_modules = {
        "plain": f'{SECURITY}.plain.PlainLoginModule required user_alice="secret" user_reader="secret";',
        "scram-sha-256": f"{SECURITY}.scram.ScramLoginModule required;",
        "scram-sha-512": f"{SECURITY}.scram.ScramLoginModule required;",
        "oauthbearer": f'{SECURITY}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";',
    }
    settings = [
        f"listeners={format_listeners(ports)}",
        f"advertised.listeners={format_listeners({**ports, 'CUT': RELAY, 'SASL_SHORT': SHORT_SESSIONS_RELAY})}",
        "listener.security.protocol.map=" + ",".join(f"{name}:{protocol}" for name, protocol in protocols.items()),
        f"sasl.enabled.mechanisms={','.join(login_modules).upper()}",
        *(
            f"listener.name.sasl_{kind}.{name}.sasl.jaas.config={login_module}"
            for kind in ("plaintext", "ssl", "short")
            for name, login_module in login_modules.items()
        ),
        *(f"listener.name.sasl_short.{name}.connections.max.reauth.ms=1500" for name in login_modules),
        "delegation.token.secret.key=secret",
        f"ssl.keystore.location={tls}/server.jks",
        f"ssl.truststore.location={tls}/ca.jks",
        "ssl.keystore.password=secret",
        "ssl.truststore.password=secret",
        "ssl.client.auth=required",
        "listener.name.tls12.ssl.enabled.protocols=TLSv1.2",
        "listener.name.tls12.ssl.cipher.suites=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
        "listener.name.tls13.ssl.enabled.protocols=TLSv1.3",
        *COMMON_SETTINGS,
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS;User:alice;User:CN=client",
    ]
    with Server("kafka", servers[0] / "kafka", PORT, *settings).run_in_background(servers[1]) as server:
        yield Kafka(server)


@pytest.fixture(scope="session")
def kafka2(servers):
    """Kafka 2.8.2, which has the older transaction protocol and fetches by topic name."""
    with Server("kafka2", servers[0] / "kafka2", KAFKA2_PORT, *COMMON_SETTINGS).run_in_background(servers[1]) as server:
        yield Kafka(server)


class Registry:
    url = "http://127.0.0.1:18081/apis/ccompat/v6"
    tls_url = "https://127.0.0.1:18443/apis/ccompat/v6"

    def __init__(self):
        self.o = {"schema.registry.url": self.url}

    def call(self, path, body=None, method=None):
        headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), headers, method=method)
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    def register(self, subject, schema, **extra_fields):
        """Returns a function from a value to its message."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        id = self.call(f"/subjects/{subject}/versions", {"schema": text, **extra_fields})["id"]
        return lambda value: framed(id, value if isinstance(value, bytes) else avro(schema, value))


def avro(schema, value):
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, schema, value)
    return buffer.getvalue()


def framed(id, body):
    return b"\0" + id.to_bytes(4, "big") + body


@pytest.fixture(scope="session")
def registry(servers, tls):
    https = [
        "quarkus.http.ssl-port=18443",
        f"quarkus.http.ssl.certificate.file={tls}/server.pem",
        f"quarkus.http.ssl.certificate.key-file={tls}/server.key",
    ]
    with Server("registry", servers[0] / "registry", 18081, *https).run_in_background(servers[1]):
        yield Registry()
