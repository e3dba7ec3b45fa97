"""Jobs that deliver a topic exactly once. With `follow` they outlast outages, and run until they are interrupted."""

from collections.abc import Mapping
from typing import Any, Literal

from . import _native
from ._arguments import Directory, Topics, build_topic_options


def copy(
    url: str,
    to_url: str,
    topic: Topics = None,
    to_topic: str | None = None,
    *,
    checkpoint: Directory | None = None,
    follow: bool = False,
    to_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> int:
    """Copies messages with their keys, headers and times, and returns their count. It is exactly once with `checkpoint`."""
    target = (to_url, build_topic_options(to_topic, to_options or {}))
    return _native.copy((url, build_topic_options(topic, options)), target, checkpoint, follow)


def copy_to_directory(
    url: str,
    topic: Topics,
    directory: Directory,
    *,
    checkpoint: Directory,
    follow: bool = False,
    to: Literal["parquet", "arrow", "jsonl", "csv"] = "parquet",
    **options: Any,
) -> int:
    """Writes the rows after `checkpoint` to files, and returns their count. Both paths may be `s3://`, `gs://` or `az://`."""
    return _native.copy_to_directory(
        (url, build_topic_options(topic, {"to": to, **options})), directory, checkpoint, follow
    )
