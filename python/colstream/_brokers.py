"""Reads and writes topics. A URL is `kafka://`, `pulsar://` or `pulsar+ssl://`, with one `host:port` or several."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import closing
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from . import _native
from ._arguments import Directory, Topics, build_topic_options, build_write_options, to_option_pairs
from ._frames import has_json_format, to_arrow_stream
from ._reader import Reader
from ._stream import Stream
from .errors import OptionError

if TYPE_CHECKING:
    import polars

type Time = datetime | timedelta | str | None


def read(
    url: str,
    topic: Topics = None,
    *,
    since: Time = None,
    until: Time = None,
    progress: bool | None = None,
    **options: Any,
) -> Reader:
    """Plans a read of the messages currently in the topics. pyarrow, Polars and DuckDB accept the reader directly.

    `since` and `until` are timezone-aware datetimes, or durations before now such as `"2h"`. `format`, `message` and
    `schema` are as for `decode`. By default a progress bar appears in an interactive session after a second.
    """
    return Reader(
        _native.SourceHandle(url, build_topic_options(topic, {"since": since, "until": until, **options})), progress
    )


def scan(url: str, topic: Topics = None, **options: Any) -> polars.LazyFrame:
    """Returns the topics as a Polars `LazyFrame`, which DuckDB queries too. Each query reads up to the current end.

    It fetches only the partitions, offsets and times that its filters select, and decodes only the columns that it uses.
    """
    try:
        from ._polars_source import create_lazy_frame
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "`colstream.scan` needs Polars: pip install 'colstream[polars]'", name=error.name
        ) from error
    pairs = build_topic_options(topic, options)
    if all(name.lower() != "batchrows" for name, _ in pairs):
        # Each batch passes through Python, so larger ones are up to 1.5 times as fast.
        pairs = [*pairs, ("batchRows", "65536")]
    return create_lazy_frame(_native.Table(_native.SourceHandle(url, pairs)))


def stream(
    url: str,
    topic: Topics = None,
    *,
    checkpoint: Directory | None = None,
    available_now: bool = False,
    to_url: str | None = None,
    to_topic: str | None = None,
    to_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Stream:
    """Starts a stream of micro-batches, or resumes it after the last one that was committed to `checkpoint`.

    A new stream starts at the latest message by default. With `available_now` it ends once it has caught up.
    With `to_topic`, in the Kafka cluster `to_url` or else `url`, each commit includes the rows of `Stream.write`.
    """
    target = None
    if to_url or to_topic or to_options:
        target = (to_url or url, build_write_options(to_url or url, to_topic, to_options or {}))
    return Stream(_native.SourceHandle(url, build_topic_options(topic, options)), checkpoint, available_now, target)


def write(data: Any, url: str, topic: str | None = None, *, key: str | None = None, **options: Any) -> int:
    """Writes the rows of `data`, and returns the acknowledged count.

    `data` is a data frame, a `LazyFrame`, a list of dicts, an Arrow C stream or an argument of `pyarrow.table`. `key` names
    the column that has the keys. If `topic` is None, each row is sent to the topic in its `__topic` or `topic` column.
    """
    pairs = build_write_options(url, topic, {"key": key, **options})
    with closing(_native.Writer(url, pairs)) as writer:
        return writer.write(to_arrow_stream(data, lambda: not has_json_format(pairs) and writer.derives_schema()))


def describe(url: str, topic: Topics = None, **options: Any) -> dict[str, Any]:
    """Returns the topics' partitions, message count, times, format and schema versions, as `colstream describe --to json`."""
    return dict(json.loads(_native.SourceHandle(url, build_topic_options(topic, options)).describe()))


def lag(
    url: str, checkpoint: Directory | None = None, *, group: str | None = None, topic: Topics = None, **options: Any
) -> dict[str, Any]:
    """Returns the unread messages of a `checkpoint`, or of a consumer group or subscription, as `colstream lag --to json`."""
    if (checkpoint is None) == (group is None):
        raise OptionError("specify either `checkpoint` or `group`")
    return dict(json.loads(_native.measure_lag((url, build_topic_options(topic, options)), checkpoint, group or "")))


def topics(url: str, **options: Any) -> dict[str, int]:
    """Returns the partition count of each topic."""
    return dict(_native.SourceHandle(url, to_option_pairs(options)).topics())


def subscriptions(url: str, topic: Topics = None, **options: Any) -> list[str]:
    """Returns the Pulsar subscriptions that colstream's streams created on the topics. Requires the option `admin.url`."""
    return _native.release(url, build_topic_options(topic, options), None, None)


def release(
    url: str,
    checkpoint: Directory | None = None,
    *,
    topic: Topics = None,
    subscription: str | None = None,
    **options: Any,
) -> list[str]:
    """Deletes the Pulsar subscription of a colstream or Spark `checkpoint`, or a named one. Returns the deleted names."""
    if (checkpoint is None) == (subscription is None):
        raise OptionError("specify either `checkpoint`, or `topic` and `subscription`")
    return _native.release(url, build_topic_options(topic, options), checkpoint, subscription)


def pulsar_offsets(ids: Mapping[str, bytes]) -> str:
    """Formats `ids`, a mapping of `__topic` to `__messageId`, as Pulsar's `startingOffsets` or `endingOffsets`."""
    return _native.pulsar_offsets([(topic, bytes(id)) for topic, id in ids.items()])
