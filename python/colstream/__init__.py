"""Converts Pulsar and Kafka messages to Arrow columns, and back.

Options have the same names as on the command line and in Spark. Pass names that contain dots in `options={...}`.
"""

from ._brokers import describe, lag, pulsar_offsets, read, release, scan, stream, subscriptions, topics, write
from ._codec import arrow_schema, decode, encode, wire_schema
from ._jobs import copy, copy_to_directory
from ._native import VERSION, MicroBatch
from ._reader import Reader
from ._schema_files import load_schema
from ._stream import Stream
from .errors import (
    BadMessageError,
    BadRowError,
    BrokerError,
    CheckpointError,
    DataLossError,
    DeniedError,
    Error,
    NotFoundError,
    OptionError,
    SchemaError,
    StorageError,
    WiderSchemaError,
)

__version__ = VERSION

__all__ = [
    "BadMessageError",
    "BadRowError",
    "BrokerError",
    "CheckpointError",
    "DataLossError",
    "DeniedError",
    "Error",
    "MicroBatch",
    "NotFoundError",
    "OptionError",
    "Reader",
    "SchemaError",
    "StorageError",
    "Stream",
    "WiderSchemaError",
    "arrow_schema",
    "copy",
    "copy_to_directory",
    "decode",
    "describe",
    "encode",
    "lag",
    "load_schema",
    "pulsar_offsets",
    "read",
    "release",
    "scan",
    "stream",
    "subscriptions",
    "topics",
    "wire_schema",
    "write",
]


def __getattr__(name: str) -> object:
    # `colstream.spark` needs PySpark, so it is imported when it is first used.
    if name == "spark":
        from importlib import import_module

        return import_module(".spark", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
