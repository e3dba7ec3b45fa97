"""The reader that `colstream.read` returns."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Self

from . import _native
from ._frames import convert_to_pandas, convert_to_polars

if TYPE_CHECKING:
    import pyarrow

#: The seconds after which an interactive session shows a progress bar.
_PROGRESS_DELAY = 1.0
_MAX_REPR_COLUMNS = 40


class Reader(_native.Reader):
    """A planned read. It fetches nothing until it is consumed, and returns the same rows each time."""

    _progress: bool | None

    def __new__(cls, handle: _native.SourceHandle, progress: bool | None = None) -> Self:
        reader = super().__new__(cls, handle)
        reader._progress = progress
        return reader

    def to_arrow(self, *, progress: bool | None = None) -> pyarrow.Table:
        """Reads all rows into a `pyarrow.Table`. `progress` overrides that of `read`."""
        progress = self._progress if progress is None else progress
        if not _shows_progress(progress):
            return super().read_all()
        import pyarrow

        return pyarrow.Table.from_batches(self._iterate_with_progress(progress), self.schema)

    def read_all(self) -> pyarrow.Table:
        """The same as `to_arrow`."""
        return self.to_arrow()

    def to_pandas(self, *, progress: bool | None = None) -> Any:
        """Reads all rows into a `pandas.DataFrame`. Nested columns and integers with nulls keep Arrow's types."""
        return convert_to_pandas(self.to_arrow(progress=progress))

    def to_polars(self, *, progress: bool | None = None) -> Any:
        """Reads all rows into a `polars.DataFrame`."""
        return convert_to_polars(self.to_arrow(progress=progress))

    def __iter__(self) -> Iterator[pyarrow.RecordBatch]:
        return self._iterate_with_progress(True) if self._progress else super().__iter__()

    def __array__(self, *_arguments: object, **_keywords: object) -> NoReturn:
        # Without it, `pandas.DataFrame(reader)` would make a row of each batch.
        raise TypeError("a reader is not an array; use `reader.to_pandas()`, `to_polars()` or `to_arrow()`")

    def __repr__(self) -> str:
        size = "" if self.offset_count is None else f", at most {self.offset_count:,} messages"
        topics = ", ".join(sorted(self.topics)) or "no messages"
        fields = list(self.schema)
        lines = [f"  {field.name}: {field.type}" for field in fields[:_MAX_REPR_COLUMNS]]
        if len(fields) > _MAX_REPR_COLUMNS:
            lines.append(f"  and {len(fields) - _MAX_REPR_COLUMNS} more")
        return "\n".join([f"colstream.Reader of {topics}{size}", *lines])

    def _iterate_with_progress(self, progress: bool | None) -> Iterator[pyarrow.RecordBatch]:
        from tqdm import tqdm

        delay = 0 if progress else _PROGRESS_DELAY
        with tqdm(total=self.offset_count, unit=" rows", unit_scale=True, delay=delay) as bar:
            for batch in super().__iter__():
                bar.update(batch.num_rows)
                yield batch
            # Offsets have gaps.
            bar.total = bar.n


def _shows_progress(progress: bool | None) -> bool:
    is_interactive = hasattr(sys, "ps1") or "ipykernel" in sys.modules
    return is_interactive if progress is None else progress
