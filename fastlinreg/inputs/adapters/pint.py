"""pint quantities: their magnitudes, with the units recorded so that later arguments must agree."""

import numpy as np

from ..column import Column, Container
from . import convert_column, get_adapter
from .protocol import Adapter


class PintAdapter(Adapter):
    def convert_column(self, name: str, value: Container) -> Column:
        column = convert_column(name, value.magnitude)
        return column.replace(predictor=column.predictor._replace(units=str(value.units)))

    def restore_container(self, template: Container, values: np.ndarray) -> Container:
        magnitude = get_adapter(template.magnitude).restore_container(template.magnitude, values)
        return type(template)(magnitude, (template[:0] - template[:0]).units)


ADAPTER = PintAdapter()
