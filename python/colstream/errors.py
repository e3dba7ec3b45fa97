"""The exceptions of colstream. Their messages never contain secrets."""


class Error(Exception):
    """The base class of all colstream exceptions."""

    def __init__(self, message: str, index: int | None = None, acknowledged: int | None = None) -> None:
        super().__init__(message)
        #: The zero-based index of the invalid row, or of the message that `decode` could not decode.
        self.index = index
        #: The number of rows that the broker had acknowledged when a write failed.
        self.acknowledged = acknowledged
        #: The topic in which the error occurred, if known.
        self.topic: str | None = None
        #: The index of the partition in which the error occurred, if known.
        self.partition: int | None = None
        #: The message that could not be read: a Kafka offset, or Pulsar's `(ledger, entry, batch index)`.
        self.position: int | tuple[int, int, int] | None = None


class OptionError(Error, ValueError):
    """An option or the URL is invalid."""


class BrokerError(Error, ConnectionError):
    """A broker or a schema registry is unreachable, timed out or returned an error."""


class DeniedError(Error, PermissionError):
    """Authentication failed, or a permission is missing."""


class NotFoundError(Error, LookupError):
    """A topic, a partition or a subscription does not exist."""


class DataLossError(Error):
    """Messages in the requested range were deleted, or may have been."""


class SchemaError(Error, ValueError):
    """A schema is invalid, or incompatible with another schema."""


class WiderSchemaError(SchemaError):
    """A message needs columns or types that the output schema of an open reader does not have."""


class BadMessageError(Error, ValueError):
    """A message is malformed."""


class BadRowError(Error, ValueError):
    """A row or a column is invalid for the target schema or topic."""


class CheckpointError(Error):
    """A checkpoint cannot be read or written, is locked, or belongs to a different source."""


class StorageError(Error, OSError):
    """An output directory cannot be written, or belongs to a different stream."""
