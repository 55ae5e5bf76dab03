"""Reads the rows of arrays of any dtype and strides, in place.

The descriptor table is int64: the number of series axes and their lengths, and then for each column
a `ColumnDescriptor` and its stride along each of those axes.
"""

from collections.abc import Callable
from functools import partial
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np

from ...codegen.control import emit_if, emit_range, iterate
from ...codegen.expansion import Expansion, ExpansionArray
from ...codegen.memory import Array, Variable, load, load_integer
from ...codegen.values import INTEGER, Integer, Value, compute_power_of_two
from ...formulas.elements import COUNTER, PAIR, convert_counter, convert_elements, get_element_type
from ...formulas.rows import Row, RowChecker, RowFormat, Weighting
from ...formulas.state import Layout
from ...model import FAST

T = TypeVar("T")


class ColumnDescriptor(NamedTuple, Generic[T]):
    """Strides are in bytes. Values are divided by `2**exponent`."""

    address: T
    row_stride: T
    dtype_index: T
    exponent: T


class ColumnFormat(NamedTuple):
    """`dtypes` has that of each column for an unrolled kernel, and otherwise the distinct ones.
    `checks_rows` is needed for weights and for rows that may be excluded."""

    rows: RowFormat
    dtypes: tuple[str, ...]
    checks_rows: bool = False
    has_exponents: bool = False


def _load_element(dtype_name: str, address: Value) -> Expansion:
    if dtype_name == COUNTER:
        return convert_counter(address)
    if dtype_name == PAIR:
        return Expansion([load(address), load(address + 8)])
    dtype = np.dtype(dtype_name)
    return convert_elements(dtype, load(address, get_element_type(dtype)))


class ColumnReader:
    """The columns of one series, which is given by its flat index."""

    def __init__(
        self, column_format: ColumnFormat, column_count: Integer, table: Value, series: Value
    ) -> None:
        self.format = column_format
        self._fields = ColumnDescriptor[Array]._make(
            Array(column_count, kind=INTEGER) for _ in ColumnDescriptor._fields
        )
        axis_count, field_count = load_integer(table), len(ColumnDescriptor._fields)

        def load_word(column: Integer, index: Integer) -> Value:
            return load_integer(table, axis_count + 1 + column * (axis_count + field_count) + index)

        for column in iterate(0, column_count):
            for index, values in enumerate(self._fields):
                values[column] = load_word(column, index)
        remainder = Variable(series)
        for axis in emit_range(axis_count - 1, -1, -1):
            position = Variable(remainder.value)
            with emit_if(axis > 0):  # A 64-bit division is slow, and the first axis needs none.
                size = load_integer(table, axis + 1)
                remainder.value //= size
                position.value -= remainder.value * size
            for column in iterate(0, column_count):
                self._fields.address[column] += position.value * load_word(
                    column, axis + field_count
                )

    def get_exponent(self, column: Integer) -> Value:
        return self._fields.exponent[column]

    def locate(self, column: Integer, row: Integer) -> Value:
        return self._fields.address[column] + self._fields.row_stride[column] * row

    def load(self, column: Integer, row: Integer) -> Expansion:
        dtypes, address = self.format.dtypes, self.locate(column, row)
        if self.format.rows.shape.term_count or len(dtypes) == 1:
            number = _load_element(dtypes[cast(int, column) if dtypes[1:] else 0], address)
        else:
            cell, limb_count = ExpansionArray(1, FAST), 1
            cell[0] = Expansion([0.0])
            for index, dtype in enumerate(dtypes):
                with emit_if(self._fields.dtype_index[column] == index):
                    cell[0] = element = _load_element(dtype, address)
                    limb_count = max(limb_count, len(element.limbs))
            number = Expansion(cell[0].limbs[:limb_count])
        if not self.format.has_exponents:
            return number
        return number.scale(compute_power_of_two((-self.get_exponent(column)).to_float()))


class RowReader(ColumnReader):
    """The predictors, y, then any weighting column, then any factor column."""

    def __init__(
        self,
        column_format: ColumnFormat,
        layout: Layout,
        table: Value,
        series: Value,
        omits_nan: Value,
    ) -> None:
        rows, self.layout = column_format.rows, layout
        super().__init__(column_format, layout.input_count + rows.weighting_count, table, series)
        self.checker = RowChecker(rows, layout, omits_nan != 0, column_format.checks_rows)

    def load_weighting(self, row: Value) -> Weighting:
        rows, first = self.format.rows, self.layout.input_count
        return Weighting(
            None if rows.variance == "equal" else self.load(first, row),
            self.load(first + rows.weighting_count - 1, row).high if rows.factor else None,
        )

    def read_row(self, row: Value, is_active: Value | bool = True) -> Row:
        """An unrolled kernel loads the inputs now, so that the loads of several rows overlap."""
        get_input: Callable[..., Expansion] = partial(self.load, row=row)
        if self.format.rows.shape.term_count:
            get_input = list(map(get_input, iterate(0, self.layout.input_count))).__getitem__
        return self.checker.create_row(get_input, self.load_weighting(row), is_active)
