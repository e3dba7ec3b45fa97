"""Tests of the installed wheel: the command, the README's example and the type stubs."""

import re
import subprocess
import sys
from pathlib import Path

import colstream

ROOT = Path(__file__).parents[2]
COMMAND = Path(sys.executable).parent / "colstream"


def test_the_wheel_installs_the_command():
    decode = [COMMAND, "decode", "examples/orders.bin", "--schema", "examples/orders.avsc"]
    assert "Zürich" in subprocess.run(decode, cwd=ROOT, capture_output=True, check=True, text=True).stdout
    assert subprocess.check_output([COMMAND, "--version"], text=True).split() == ["colstream", colstream.__version__]
    assert subprocess.run([COMMAND, "decode"], capture_output=True, check=False).returncode == 2


def test_the_readmes_first_example(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    expected_lines = re.findall(r"^# (.*)", example, re.MULTILINE)
    assert expected_lines, "the example must show its output in a comment"
    output = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, text=True)
    assert output.splitlines() == expected_lines


def test_the_stubs_match_the_native_module(tmp_path):
    settings = ["--mypy-config-file", ROOT / "pyproject.toml"]
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "colstream._native", *settings], cwd=tmp_path, check=True)
