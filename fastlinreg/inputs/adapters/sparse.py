"""SciPy sparse arrays and matrices, made dense one batch of rows at a time."""

import numpy as np

from ..column import Column, Container, create_deferred_column, keep_values
from ..objects import create_dtype_error
from .numpy import convert_array, describe_dtype
from .protocol import Adapter, stack_columns


class _SparseColumn:
    def __init__(self, matrix: Container, index: int) -> None:
        entries = slice(*matrix.indptr[index : index + 2])
        self.rows, self.values, self.row_count = (
            matrix.indices[entries],
            matrix.data[entries],
            matrix.shape[0],
        )

    def __len__(self) -> int:
        return self.row_count

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.row_count)
        entries, dense = (
            slice(*np.searchsorted(self.rows, [start, stop])),
            np.zeros(stop - start, self.values.dtype),
        )
        dense[self.rows[entries] - start] = self.values[entries]
        return dense


class SparseAdapter(Adapter):
    def convert_column(self, name: str, value: Container) -> Column:
        if (
            not hasattr(value, "toarray")
            or value.dtype.kind not in "biuf"
            or value.dtype.itemsize > 8
        ):
            raise create_dtype_error(name, getattr(value, "dtype", type(value).__name__))
        if value.ndim != 2:
            return convert_array(name, value.toarray())
        matrix, predictor = value.tocsc(copy=True), describe_dtype(value.dtype)
        matrix.sum_duplicates()
        columns = (_SparseColumn(matrix, index) for index in range(matrix.shape[1]))
        return stack_columns(
            name, [create_deferred_column(name, c, keep_values, predictor) for c in columns]
        )


ADAPTER = SparseAdapter()
