"""A blue-green migration of a namespace from one real cluster to another."""

import json
import subprocess

import pytest
from harness import build_command, run_failing, wait_until, write
from pulsar_support import Pulsar, create_standalone

BLUE_PORT = 16690


@pytest.mark.slow
def test_a_write_follows_a_migration_and_a_read_names_the_new_cluster(pulsar, name, tmp_path):
    server = create_standalone(tmp_path / "blue", BLUE_PORT, "clusterMigrationCheckDurationSeconds=1")
    with server.run_in_background():
        blue, green = Pulsar(server), pulsar
        topic = blue.create(blue.create_namespace(name))
        green.create(green.create_namespace(name))
        command = build_command("write", blue.url, "-", "--topic", topic, "--from", "jsonl", valueFormat="string")
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:

            def send_row(value):
                process.stdin.write(json.dumps({"value": value}).encode() + b"\n")
                process.stdin.flush()

            def get_stats():
                return blue.call_topic_api("GET", topic, "/stats")

            send_row("blue")
            wait_until(lambda: get_stats()["msgInCounter"] == 1)
            urls = {"serviceUrl": green.admin_url, "brokerServiceUrl": green.url}
            blue.call_admin_api("POST", "clusters/standalone/migrate?migrated=false", urls)
            blue.call_admin_api("POST", f"namespaces/public/{name}/migration", True)
            wait_until(lambda: green.call_topic_api("GET", topic, "/stats")["publishers"], 60)
            send_row("green")
            process.stdin.close()
            assert process.wait(30) == 0, process.stderr.read().decode()
        write({"value": ["later"]}, blue.url, "--topic", topic, valueFormat="string")
        assert [message.data() for message in green.receive(topic)] == [b"green", b"later"]
        assert f"has migrated to the cluster at {green.url}" in run_failing("read", blue.url, "--topic", topic)
        blue.client.close()
