"""pyarrow arrays, chunked arrays, tables, record batches, readers and datasets."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cache, partial
from itertools import takewhile
from operator import eq

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...backends.cpu.keys import READ_PREFIXES
from ...backends.cpu.scheduler import get_address, run_tasks
from ..column import FLOAT64_NUMBER, Column, Container, create_deferred_column
from ..factorize import (
    MIN_THREADED_ROWS,
    MISSING_CODE,
    Factor,
    create_ordered_factor,
    factorize_objects,
    hash_keys,
)
from ..objects import convert_objects, create_dtype_error
from ..time_zones import get_zone_name
from . import convert_column
from .arrow_stream import describe_text_keys
from .numpy import describe_dtype
from .protocol import BATCH_ROWS, Adapter, convert_table, factorize_numbers

_MAX_COMBINED_ROWS = 2**13
_CASTS = {
    pa.null(): pa.float32(),
    pa.float16(): pa.float32(),
    pa.bool_(): pa.uint8(),
    pa.date32(): pa.date64(),
}
_IN_MEMORY_TYPES = (pa.Array, pa.ChunkedArray, pa.Table, pa.RecordBatch)
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_BYTES_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())


def _get_value_type(arrow_type: pa.DataType) -> pa.DataType:
    is_encoded = pa.types.is_dictionary(arrow_type) or pa.types.is_run_end_encoded(arrow_type)
    return arrow_type.value_type if is_encoded else arrow_type


@cache
def _get_storage(arrow_type: pa.DataType) -> tuple[pa.DataType, np.dtype] | None:
    """The type to cast to and the dtype of its buffer, if kernels can read one."""
    target = _CASTS.get(plain := _get_value_type(arrow_type), plain)
    if pa.types.is_timestamp(target) or pa.types.is_duration(target):
        return target, np.dtype(f"{'M' if pa.types.is_timestamp(target) else 'm'}8[{target.unit}]")
    if target == pa.date64():
        return target, np.dtype("datetime64[ms]")
    if pa.types.is_integer(target) or pa.types.is_floating(target):
        return target, np.dtype(target.to_pandas_dtype())
    return None


def _decode(array: Container) -> Container:
    if pa.types.is_run_end_encoded(array.type):
        return pc.run_end_decode(array)
    return array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array


def _convert_rows(
    target: pa.DataType, dtype: np.dtype, array: Container
) -> tuple[np.ndarray, np.ndarray | None]:
    if array.type != target:
        array = _decode(array).cast(target)
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    (validity, data), start, stop = array.buffers(), array.offset, array.offset + len(array)
    values = np.frombuffer(data or b"", dtype, stop if len(array) else 0)[start:]
    if not array.null_count:
        return values, None
    bits = ~np.frombuffer(validity, np.uint8)[start // 8 : (stop + 7) // 8]
    return values, np.unpackbits(bits, bitorder="little")[start % 8 :][: len(array)].view(bool)


def _take_text(array: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    """Ascending rows, chunk by chunk: `take` would first join the chunks, and fail past 2 GiB."""
    large = pa.large_string() if array.type in _TEXT_TYPES else pa.large_binary()
    starts = np.cumsum([0, *map(len, array.chunks)])
    selections = zip(array.chunks, starts, np.split(rows, np.searchsorted(rows, starts[1:-1])))
    is_view = array.type in (pa.string_view(), pa.binary_view())
    chunks = [
        (c.cast(large) if is_view else c).take(chunk_rows - start).cast(large)
        for c, start, chunk_rows in selections
        if len(chunk_rows)
    ]
    return pa.chunked_array([pa.concat_arrays(chunks)] if chunks else [], large)


def _sort_text(text: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The order and the sorted keys. Arrow sorts text far faster once it is roughly in order."""
    rough = np.arange(len(text))
    if len(text) > MIN_THREADED_ROWS:
        least, greatest = (end.as_buffer().to_pybytes() for end in pc.min_max(text).values())
        prefix_length = sum(takewhile(bool, map(eq, least, greatest)))
        source = describe_text_keys(text)
        (buffer,) = source.describe(slice(0, len(text)))
        run_tasks(READ_PREFIXES[source.key_format], (prefix_length, get_address(rough), *buffer), 1)
        text = text.take(rough := rough.argsort())
    order = pc.sort_indices(text)
    return rough[order.to_numpy()], text.take(order).to_numpy()


class ArrowAdapter(Adapter):
    def convert_column(self, name: str, value: Container) -> Column:
        if isinstance(value, pa.Scalar):
            return convert_column(name, value.as_py())
        if isinstance(value, pa.Table | pa.RecordBatch):
            return convert_table(self, name, value)
        if not isinstance(value, pa.Array | pa.ChunkedArray):
            raise create_dtype_error(name, type(value).__name__)
        if (storage := _get_storage(value.type)) is None:
            if not pa.types.is_decimal(plain := _get_value_type(value.type)):
                raise create_dtype_error(name, value.type, plain in _TEXT_TYPES)
            return create_deferred_column(
                name, value, lambda a: convert_objects(name, FLOAT64_NUMBER, a.to_pylist())
            )
        chunks, convert = getattr(value, "chunks", (value,)), partial(_convert_rows, *storage)
        needs_copy = storage[0] != value.type or value.null_count
        if not needs_copy and (len(chunks) == 1 or len(value) <= _MAX_COMBINED_ROWS):
            column = convert_column(name, convert(value)[0])
        else:
            column = create_deferred_column(name, value, convert, describe_dtype(storage[1]))
            column.chunk_boundaries = (
                None if needs_copy else np.cumsum([len(chunk) for chunk in chunks])
            )
        if storage[1].kind == "M":
            column.predictor = column.predictor._replace(time_zone=self.get_time_zone(value))
        return column

    def get_column_names(self, value: Container) -> list[Hashable] | None:
        schema = getattr(value, "projected_schema", None) or getattr(value, "schema", None)
        return None if schema is None else schema.names

    def is_streamed(self, table: Container) -> bool:
        return not isinstance(table, _IN_MEMORY_TYPES) and self.get_column_names(table) is not None

    def is_replayable(self, table: Container) -> bool:
        return hasattr(table, "scanner")

    def open_reader(self, table: Container, names: Sequence[Hashable]) -> pa.RecordBatchReader:
        if hasattr(table, "scanner"):  # By default a dataset reads many files ahead.
            table = table.scanner(columns=list(names), batch_readahead=4, fragment_readahead=1)
        return table.to_reader() if hasattr(table, "to_reader") else table

    def iterate_batches(self, table: Container, names: Sequence[Hashable]) -> Iterator[Container]:
        reader, batches, row_count = self.open_reader(table, names), [], 0
        schema = pa.schema(list(map(reader.schema.field, names)))
        for batch in reader:
            batches.append(batch.select(names))
            if (row_count := row_count + len(batch)) >= BATCH_ROWS:
                yield pa.Table.from_batches(batches, schema).combine_chunks()
                batches, row_count = [], 0
        yield pa.Table.from_batches(batches, schema).combine_chunks()

    def collect(self, table: Container, names: Sequence[Hashable]) -> Container:
        return pa.concat_tables(self.iterate_batches(table, names))

    def copy_batch(self, table: Container, names: Sequence[Hashable]) -> Container:
        if not isinstance(table, pa.RecordBatch) or len(table) >= BATCH_ROWS // 2:
            return None
        return pa.record_batch([pa.concat_arrays([table[name]]) for name in names], names)

    def join_batches(self, batches: Sequence[Container]) -> Container:
        return pa.Table.from_batches(batches).combine_chunks()

    def restore_container(self, template: Container, values: np.ndarray) -> Container:
        if isinstance(template, pa.Table | pa.RecordBatch):
            columns = list(map(self.restore_container, template.columns, values.T))
            return type(template).from_arrays(columns, template.column_names)
        array = pa.array(values, mask=np.asarray(_decode(template).is_null()))
        return pa.chunked_array([array]) if isinstance(template, pa.ChunkedArray) else array

    def list_table_columns(self, table: Container) -> list[tuple[Hashable, Container]]:
        return list(zip(table.column_names, table.columns))

    def get_time_zone(self, value: Container) -> str | None:
        return get_zone_name(getattr(_get_value_type(value.type), "tz", None))

    def is_categorical(self, value: Container) -> bool:
        return pa.types.is_dictionary(value.type) or _get_value_type(value.type) in _TEXT_TYPES

    def get_declared_levels(self, value: Container) -> np.ndarray | None:
        if not pa.types.is_dictionary(value.type):
            return None
        return self.factorize("X", value, 1).keys

    def has_integer_keys(self, value: Container) -> bool:
        return pa.types.is_integer(value.type)

    def factorize_dictionaries(
        self, name: str, array: pa.ChunkedArray, thread_count: int
    ) -> Factor:
        """Each chunk may have its own dictionary, with nulls and repeats."""
        dictionaries: list[pa.Array] = []
        offsets, size = [], 0
        for chunk in array.chunks:
            if not dictionaries or not chunk.dictionary.equals(dictionaries[-1]):
                dictionaries.append(chunk.dictionary)
                size += len(chunk.dictionary)
            offsets.append(size - len(chunk.dictionary))
        indices = (
            pc.add(c.indices.cast(pa.int32()), pa.scalar(k, pa.int32()))
            for c, k in zip(array.chunks, offsets)
        )
        codes = pa.chunked_array(list(indices), pa.int32()).fill_null(MISSING_CODE).to_numpy()
        entries = self.factorize(
            name, pa.chunked_array(dictionaries, array.type.value_type), thread_count
        )
        ranks = entries.get_row_ranks()
        if not array.type.ordered:
            return Factor(codes, ranks, entries.keys)
        used, first_entries = np.unique(ranks, return_index=True)
        order = used[used >= 0][first_entries[used >= 0].argsort()]
        positions = np.full(len(entries.keys) + 1, MISSING_CODE)
        positions[order] = np.arange(len(order))
        return Factor(codes, positions[ranks], entries.keys[order], True)

    def factorize(self, name: str, value: Container, thread_count: int) -> Factor:
        array = value if isinstance(value, pa.ChunkedArray) else pa.chunked_array([value])
        if pa.types.is_dictionary(array.type):
            return self.factorize_dictionaries(name, array, thread_count)
        if pa.types.is_fixed_size_binary((array := _decode(array)).type):
            array = array.cast(pa.large_binary())
        if array.type in _TEXT_TYPES + _BYTES_TYPES:
            source = describe_text_keys(array)
            codes, first_rows = hash_keys(
                source, lambda rows: describe_text_keys(_take_text(array, rows)), thread_count
            )
            return create_ordered_factor(codes, *_sort_text(_take_text(array, first_rows)))
        if _get_storage(array.type) is None:
            return factorize_objects(name, array.to_pylist())
        dtype = {pa.bool_(): "bool", pa.date32(): "datetime64[D]"}.get(array.type)
        return factorize_numbers(self.convert_column(name, array), thread_count, dtype)


ADAPTER = ArrowAdapter()
