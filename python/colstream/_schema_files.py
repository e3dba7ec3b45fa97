"""Loads schema files."""

import os
from collections.abc import Iterable
from pathlib import Path

from . import _native

type StrPath = str | os.PathLike[str]


def load_schema(
    path: StrPath, *, include: StrPath | Iterable[StrPath] = (), format: str | None = None, message: str | None = None
) -> str:
    """Returns the schema in the file at `path`, with all that it imports, as text for any `schema` argument or option.

    Imports are searched in the file's directory and in `include`. `format` is the message format, if the schema does
    not imply it. `message` selects a type of a `.proto` file, a descriptor set or Avro IDL.
    """
    directories = [include] if isinstance(include, (str, os.PathLike)) else list(include)
    return _native.Schema.load(path, directories, format, message).text()


def is_avro_collection(path: os.PathLike[str]) -> bool:
    """Returns true for Avro IDL and protocols, of which loading selects one type."""
    return Path(path).suffix in (".avdl", ".avpr")


def load_argument(path: os.PathLike[str], format: str | None, message: str | None) -> str:
    """Loads a schema that is passed as a path. Only Avro IDL and protocols need `message` to yield a schema."""
    return load_schema(path, format=format, message=message if is_avro_collection(path) else None)
