"""Converts Python arguments to the types that the native module accepts."""

import json
import os
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Protocol

from ._schema_files import load_argument

type Pairs = list[tuple[str, str]]
type Topics = str | Sequence[str] | None
type Directory = str | os.PathLike[str]

_VALUE_KEYWORDS = {"format": "valueFormat", "message": "valueMessage", "schema": "valueSchema"}


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


def to_option_pairs(keywords: Mapping[str, Any]) -> Pairs:
    """Returns the options that are not None as string pairs, merged with those in `keywords["options"]`."""
    merged = {**(keywords.get("options") or {}), **keywords, "options": None}
    for name, value in merged.items():
        if isinstance(value, os.PathLike) and name.lower() in ("keyschema", "valueschema", "readerschema"):
            lowercase = {other.lower(): setting for other, setting in merged.items()}
            side = name.lower().removesuffix("schema")
            message = lowercase.get("keymessage" if side == "key" else "valuemessage")
            is_json = str(lowercase.get(f"{side}format")).lower() == "json"
            merged[name] = load_argument(value, "json" if is_json else None, message)
    return [(name, _format_value(name, value)) for name, value in merged.items() if value is not None]


def _format_value(name: str, value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case datetime():
            return value.isoformat()
        case timedelta():
            return f"{value // timedelta(milliseconds=1)}ms"
        case Mapping():
            return json.dumps(dict(value))
        case list() | tuple() | set():
            return ",".join(_format_value(name, item) for item in value)
        case os.PathLike():
            return os.fsdecode(value)
        case bytes():
            raise TypeError(f"option `{name}` must be str, not bytes")
        case _:
            return str(value)


def build_topic_options(topic: Topics, keywords: Mapping[str, Any]) -> Pairs:
    """Returns the options of a topic. `format`, `message` and `schema` mean what they do for `decode`."""
    renamed = {_VALUE_KEYWORDS.get(name, name): value for name, value in keywords.items() if value is not None}
    if isinstance(renamed.get("valueSchema"), list):
        renamed["valueSchema"] = json.dumps(renamed["valueSchema"])
    return to_option_pairs({"topic" if isinstance(topic, str) else "topics": topic}) + to_option_pairs(renamed)


def build_write_options(url: str, topic: str | None, keywords: Mapping[str, Any]) -> Pairs:
    """Returns the options of a write, in which `key` names a column and Kafka's layout follows from the columns."""
    options = build_topic_options(
        topic, {"keyColumn" if name == "key" else name: value for name, value in keywords.items()}
    )
    return [("layout", "auto"), *options] if url.strip().lower().startswith("kafka:") else options
