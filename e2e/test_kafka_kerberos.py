"""Kerberos against MIT's KDC and a real broker.

It needs Debian's krb5-kdc and krb5-admin-server, and the example `kerberos_topics`, which needs the feature `gssapi`.
"""

import os
import socket
import subprocess

import pytest
from confluent_kafka.admin import AdminClient, NewTopic
from harness import TARGET, Server, wait_until

pytestmark = pytest.mark.slow

PORT, CONTROLLER_PORT, KERBEROS_PORT, KDC_PORT = range(19110, 19114)
REALM = "COLSTREAM.TEST"
CONFIG = """
[libdefaults]
default_realm = {realm}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
rdns = false
udp_preference_limit = 1

[realms]
{realm} = {{
  kdc = 127.0.0.1:{port}
  kdc_listen = 127.0.0.1:{port}
  kdc_tcp_listen = 127.0.0.1:{port}
  database_name = {directory}/principals
  key_stash_file = {directory}/stash
}}
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def realm(tmp_path_factory):
    """Runs the KDC and a broker on which only alice may see the topic `orders`, and yields the directory of keytabs."""
    directory = tmp_path_factory.mktemp("kerberos")
    config_path = directory / "krb5.conf"
    config_path.write_text(CONFIG.format(realm=REALM, port=KDC_PORT, directory=directory))
    environment = {
        "KRB5_CONFIG": config_path,
        "KRB5_KDC_PROFILE": config_path,
        "PATH": f"{os.environ['PATH']}:/usr/sbin",
    }
    subprocess.run(["kdb5_util", "create", "-s", "-P", "secret"], env=environment, check=True)
    # Each `ktadd` replaces the principal's key.
    keytabs = {"kafka": "kafka/127.0.0.1", "outdated": "alice", "alice": "alice", "bob": "bob"}
    commands = [f"addprinc -randkey +requires_preauth {principal}" for principal in set(keytabs.values())]
    commands += [f"ktadd -k {directory}/{name}.keytab {principal}" for name, principal in keytabs.items()]
    subprocess.run(["kadmin.local"], input="\n".join(commands), text=True, env=environment, check=True)

    ports = {"PLAINTEXT": PORT, "CONTROLLER": CONTROLLER_PORT, "SASL_PLAINTEXT": KERBEROS_PORT}
    settings = [
        "listeners=" + ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items()),
        "sasl.kerberos.service.name=kafka",
        (
            "listener.name.sasl_plaintext.gssapi.sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required"
            f' useKeyTab=true storeKey=true isInitiator=false keyTab="{directory}/kafka.keytab"'
            f' principal="kafka/127.0.0.1@{REALM}";'
        ),
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS;User:alice",
    ]
    java_options = f"-Djava.security.krb5.conf={config_path} -XX:TieredStopAtLevel=1"
    broker = Server("kafka", directory / "kafka", PORT, *settings, JAVA_TOOL_OPTIONS=java_options)
    with broker.run_in_background(), subprocess.Popen(["krb5kdc", "-n"], env=environment) as kdc:
        try:
            admin = AdminClient({"bootstrap.servers": f"127.0.0.1:{PORT}"})
            admin.create_topics([NewTopic("orders", 1)])["orders"].result()
            wait_until(lambda: is_listening(KDC_PORT) and "orders" in admin.list_topics(timeout=30).topics)
            yield directory
        finally:
            kdc.terminate()


@pytest.fixture(autouse=True)
def ticket_cache(realm, monkeypatch, tmp_path):
    monkeypatch.setenv("KRB5_CONFIG", str(realm / "krb5.conf"))
    monkeypatch.setenv("KRB5CCNAME", f"FILE:{tmp_path}/tickets")


def list_topics(*arguments, status=0):
    """Returns the output of the example, or its error."""
    command = [TARGET / "examples/kerberos_topics", f"127.0.0.1:{KERBEROS_PORT}", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


def test_a_keytab_selects_the_principal(realm):
    assert list_topics("alice", realm / "alice.keytab") == "orders\n"
    assert list_topics(f"bob@{REALM}", realm / "bob.keytab") == ""


def test_the_ticket_cache(realm):
    assert "authentication failed" in list_topics(status=1)
    subprocess.run(["kinit", "-k", "-t", realm / "alice.keytab", "alice"], check=True)
    assert list_topics() == list_topics("alice") == "orders\n"
    assert "authentication failed" in list_topics("bob", status=1)


def test_a_ticket_that_expires_soon_is_replaced(realm):
    subprocess.run(["kinit", "-l", "50s", "-k", "-t", realm / "alice.keytab", "alice"], check=True)
    assert "kinit" in list_topics("alice", realm / "outdated.keytab", status=1)
    assert list_topics("alice", realm / "alice.keytab") == "orders\n"
    # The new ticket is valid, so the keytab is not read.
    assert list_topics("alice", realm / "outdated.keytab") == "orders\n"


def test_a_wrong_key_is_denied_and_an_outage_is_not(realm, monkeypatch, tmp_path):
    error = list_topics("alice", realm / "outdated.keytab", status=1)
    assert "kind: Denied" in error
    assert "authentication failed" in error
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        (tmp_path / "krb5.conf").write_text(CONFIG.format(realm=REALM, port=closed.getsockname()[1], directory=realm))
        monkeypatch.setenv("KRB5_CONFIG", str(tmp_path / "krb5.conf"))
        error = list_topics("alice", realm / "alice.keytab", status=1)
    assert "kind: Connection" in error
    assert "Cannot contact any KDC" in error
