"""DuckDB relations, read as Arrow batches."""

from collections.abc import Hashable, Sequence

from ..column import Container
from .arrow import ArrowAdapter
from .protocol import BATCH_ROWS


class DuckdbAdapter(ArrowAdapter):
    def get_column_names(self, value: Container) -> list[Hashable] | None:
        return getattr(value, "columns", None)

    def is_replayable(self, table: Container) -> bool:
        return True

    def open_reader(self, table: Container, names: Sequence[Hashable]) -> Container:
        quoted = ('"' + str(name).replace('"', '""') + '"' for name in names)
        return table.project(", ".join(quoted)).to_arrow_reader(BATCH_ROWS)


ADAPTER = DuckdbAdapter()
