"""The Scala and SQL examples of docs/spark.md, and failures inside the jar's native library."""

import re

import pytest
from harness import HERE

MANUAL = (HERE.parent / "docs/spark.md").read_text()


@pytest.mark.parametrize("suite", ["ManualSuite"])
def test_documented_examples(suite, driver, run_suite, pulsar, name):
    def find_example(language):
        [code] = re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)
        code = code.replace("pulsar://localhost:6650", pulsar.url)
        return code.replace('"orders"', f'"{name}"').replace("visits", f"{name}_visits")

    run_suite(driver, suite, {"scala": find_example("scala"), "sql": find_example("sql")})


@pytest.mark.parametrize("suite", ["NativeSuite"])
def test_native_failures(suite, driver, run_suite, kafka):
    run_suite(driver, suite, {"kafka.hosts": kafka.config["bootstrap.servers"]})
