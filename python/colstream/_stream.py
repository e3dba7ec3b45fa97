"""The stream that `colstream.stream` returns."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NoReturn, Self

from . import _native
from ._arguments import Directory, Pairs
from ._frames import has_json_format, to_arrow_stream
from .errors import OptionError

#: The maximum seconds by which a thread that is still polling delays the exit of the interpreter.
_ASYNC_POLL_TIMEOUT = 0.2


class Stream(_native.Stream):
    """An iterator of micro-batches, for `for` or `async for`. It locks its checkpoint until it is closed or finished."""

    _is_json: bool
    _executor: ThreadPoolExecutor | None = None
    #: A poll whose task was cancelled. The stream has passed its micro-batch, so that must be returned next.
    _pending: Future[_native.MicroBatch | None] | None = None

    def __new__(
        cls,
        source: _native.SourceHandle,
        checkpoint: Directory | None,
        available_now: bool,
        target: tuple[str, Pairs] | None,
    ) -> Self:
        stream = super().__new__(cls, source, checkpoint, available_now, target)
        stream._is_json = target is not None and has_json_format(target[1])
        return stream

    def write(self, data: Any) -> int:
        """Adds rows to the transaction that the next `commit()` commits, and returns their count. An error aborts it."""
        writer = self._writer
        if writer is None:
            raise OptionError("the stream has no target; open it with `to_url` and `to_topic`")
        return writer.write(to_arrow_stream(data, lambda: not self._is_json and writer.derives_schema()))

    def poll(self, timeout: float) -> _native.MicroBatch | None:
        """Returns the next micro-batch, or None if the stream is finished or no message arrived within `timeout` seconds."""
        pending, self._pending = self._pending, None
        return (pending and pending.result()) or super().poll(timeout)

    @property
    def finished(self) -> bool:
        """Whether the stream is closed, has reached its `limit`, or has read all available messages under `available_now`."""
        return super().finished and self._pending is None

    def close(self) -> None:
        """Closes the stream, and ends an iteration in another thread. Uncommitted rows are redelivered by the next stream."""
        super().close()
        self._pending = None
        if self._writer is not None:
            self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _native.MicroBatch:
        if (batch := self.poll(math.inf)) is None:
            raise StopIteration
        return batch

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _native.MicroBatch:
        import asyncio

        self._executor = self._executor or ThreadPoolExecutor(1, "colstream-poll")
        while not self.finished:
            self._pending = pending = self._pending or self._executor.submit(super().poll, _ASYNC_POLL_TIMEOUT)
            # Unlike a plain `await`, this does not cancel the poll.
            await asyncio.wait([asyncio.wrap_future(pending)])
            self._pending = None
            if (batch := pending.result()) is not None:
                return batch
        raise StopAsyncIteration

    def __array__(self, *_arguments: object, **_keywords: object) -> NoReturn:
        raise TypeError("a stream is not an array; call `to_pandas()` on each of its micro-batches")
