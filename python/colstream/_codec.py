"""Decodes and encodes in-memory messages."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal
from uuid import UUID

from . import _native
from ._arguments import to_option_pairs
from ._frames import to_arrow_stream
from ._schema_files import is_avro_collection, load_argument
from .errors import OptionError

if TYPE_CHECKING:
    import pyarrow

#: A schema as a string, as parsed JSON, as the bytes of a Protobuf descriptor set, or as the path of a file.
type Schema = str | bytes | os.PathLike[str] | Mapping[str, Any] | list[Any]
type Format = Literal["avro", "json", "protobuf"]

_create_schema = lru_cache(maxsize=64)(_native.Schema)
_create_encoder = lru_cache(maxsize=16)(_native.MessageEncoder)
_create_decoder = lru_cache(maxsize=16)(_native.MessageDecoder)


def _parse_schema(schema: Any, format: str | None, message: str | None) -> _native.Schema:
    if isinstance(schema, os.PathLike):
        text = load_argument(schema, format, message)
        return _create_schema(text, format, None if is_avro_collection(schema) else message)
    return _create_schema(schema if isinstance(schema, (str, bytes)) else json.dumps(schema), format, message)


def _parse_event_schema(schema: Any, format: str | None, message: str | None) -> _native.Schema:
    """Selects `message` in a schema with several types. Any other schema is one event type, which may be another."""
    if message is not None:
        with suppress(ValueError):
            return _parse_schema(schema, format, message)
    return _parse_schema(schema, format, None)


def get_decoder(schema: Any, keywords: dict[str, Any], spark_column: str | None) -> _native.MessageDecoder:
    options = {
        name.lower(): (name, value) for name, value in {**(keywords.pop("options", None) or {}), **keywords}.items()
    }
    format, message, reader = (options.pop(name, (name, None))[1] for name in ("format", "message", "readerschema"))
    has_own_schema = str(options.get("framing", ("", ""))[1]).lower().endswith("avro-container")
    if schema is None and format != "json" and not has_own_schema:
        raise OptionError('specify `schema`, or `format="json"` to infer one')
    has_ids = isinstance(schema, Mapping) and schema and all(isinstance(id, (int, UUID)) for id in schema)
    versions: list[tuple[str | None, Any]] = []
    if has_ids:
        versions = [(str(id), version) for id, version in schema.items()]
    elif schema is not None:
        versions = [(None, schema)]
    writers = tuple((id, _parse_event_schema(version, format, message)) for id, version in versions)
    if has_ids:
        options.setdefault("framing", ("framing", "confluent"))
    options["message"] = ("message", message)
    if reader == "latest":
        options["readerschema"] = ("readerSchema", reader)
    reader = None if reader in (None, "latest") else _parse_event_schema(reader, None, message)
    return _create_decoder(writers, reader, tuple(to_option_pairs(dict(options.values()))), spark_column)


@lru_cache(maxsize=16)
def _create_default_decoder(schema: str | bytes, format: str | None, message: str | None) -> _native.MessageDecoder:
    """Cached separately, because normalizing the keywords takes longer than decoding a hundred messages."""
    return get_decoder(schema, {"format": format, "message": message}, None)


def decode(
    messages: Any,
    schema: Schema | Mapping[int, Schema] | Mapping[UUID, Schema] | None = None,
    *,
    format: Format | None = None,
    message: str | None = None,
    **options: Any,
) -> pyarrow.Table:
    """Decodes `messages`: an iterable of bytes, or an Arrow binary or string array. None is a tombstone.

    `schema` may also be a mapping of schema ids to schemas. `format` is the message format, if the schema
    does not imply it. `message` is the only event type to decode.
    """
    if not options and isinstance(schema, (str, bytes)):
        return _create_default_decoder(schema, format, message).decode(messages)
    return get_decoder(schema, {"format": format, "message": message, **options}, None).decode(messages)


def encode(
    data: Any, schema: Schema | None = None, *, format: Format | None = None, message: str | None = None, **options: Any
) -> pyarrow.ChunkedArray:
    """Encodes each row of `data` as a message. The default `schema` is the one that `wire_schema` returns."""
    parsed = None if schema is None else _parse_schema(schema, format, message)
    encoder = _create_encoder(parsed, format, tuple(to_option_pairs(options)) if options else ())
    return encoder.encode(to_arrow_stream(data))


def arrow_schema(schema: Schema | Mapping[int, Schema], **options: Any) -> pyarrow.Schema:
    """Returns the Arrow schema that `decode` produces for `schema` and `options`."""
    return decode([], schema, **options).schema


def wire_schema(columns: pyarrow.Schema, format: Format | None = None) -> str:
    """Returns the wire schema that `columns` was decoded with, or else derives one in `format` (Avro by default)."""
    return _native.Schema.from_arrow(columns, format).text()
