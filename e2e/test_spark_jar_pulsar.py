"""The Spark jar against Pulsar, from the Scala suites in jvm/."""

import os
from pathlib import Path

import pytest
from harness import HERE
from pulsar_support import SECURE_PORT, TOKEN_KEY, create_jwt
from spark_jar_support import FAST_START_OPTIONS, SPARK_SETTINGS, join_class_path
from spark_support import copy_dependencies

any_spark, slow = pytest.mark.any_spark, pytest.mark.slow


@pytest.fixture
def settings(pulsar):
    return {"service.url": pulsar.url, "admin.url": pulsar.admin_url}


@pytest.mark.parametrize(
    "suite",
    [
        "PulsarReadSuite",
        pytest.param("PulsarTypeSuite", marks=slow),
        pytest.param("PulsarSqlSuite", marks=any_spark),
        pytest.param("PulsarWriteSuite", marks=any_spark),
        pytest.param("PulsarStreamSuite", marks=any_spark),
        "PulsarMigrationSuite",
        pytest.param("PulsarStreamVariantSuite", marks=slow),
    ],
)
def test_suite(suite, driver, run_suite, settings):
    run_suite(driver, suite, settings)


@pytest.mark.parametrize("suite", ["PulsarSecuritySuite"])
def test_secure_broker(suite, driver, run_suite, settings, secure, tls):
    security_settings = {
        "secure.url": secure.url,
        "tls.url": f"pulsar+ssl://127.0.0.1:{SECURE_PORT + 2}",
        "tls.directory": tls,
        "token": create_jwt(TOKEN_KEY, sub="both"),
    }
    run_suite(driver, suite, settings | security_settings)


@slow
@pytest.mark.parametrize("suite", ["PulsarSparkJobSuite"])
def test_jobs_of_the_real_pulsar_spark(suite, driver, run_suite, settings):
    java_home = os.environ.get("OLD_JAVA") or next(Path("/usr/lib/jvm").glob("java-17-openjdk-*"))
    packages = "java.lang", "java.lang.invoke", "java.net", "java.nio", "java.util", "sun.net", "sun.nio.ch"
    command = [
        f"{java_home}/bin/java",
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in packages),
        *(f"-D{name}={value}" for name, value in SPARK_SETTINGS.items()),
        *FAST_START_OPTIONS,
        "-cp",
        join_class_path(copy_dependencies("pulsar-spark")),
        str(HERE / "jvm/PulsarSparkJob.java"),
    ]
    run_suite(driver, suite, settings | {"job.command": "\n".join(command)}, timeout_seconds=400)
