"""The flags that kernels report, and the exceptions that other code must tell apart."""

from types import TracebackType
from typing import NamedTuple

# Per fit. INEXACT: the error bound of the arithmetic does not guarantee the fit's digits.
INEXACT, NOT_FINITE, OUT_OF_RANGE = 1, 2, 4
# Per call. EXTREME_WEIGHT: a sum that is not finite may be an overflow and not a NaN in the data.
INVALID_WEIGHT, EXTREME_WEIGHT = 8, 16
# NaN payloads. A masked row is excluded whatever the nan_policy. The first slot of a solution
# tells an INEXACT fit, and one whose rows do not determine it, from a NaN that propagates.
MASKED_NAN_BITS = 0x7FF8_AB5E_0175_C0DE
INEXACT_NAN_BITS, SINGULAR_NAN_BITS = 0x7FF8_1EAC_7000_0001, 0x7FF8_1EAC_7000_0002


class OutputSizeError(MemoryError, ValueError):
    """The arguments ask for more output than the machine's memory holds."""


def create_missing_value_error(name: str, position: object) -> ValueError:
    return ValueError(
        f"{name} has a missing value (NaN, NaT or null) at position {position}: "
        'pass nan_policy="omit" to leave such rows out'
    )


def create_range_error() -> ValueError:
    return ValueError(
        "the magnitudes of the data put the sums or the coefficients outside the float64 range: "
        "rescale x, y and the weights to lie between 1e-100 and 1e100"
    )


def create_device_error(feature: str, name: str, device: object) -> TypeError:
    return TypeError(
        f"{feature} has no GPU kernel, but {name} is on {device}: copy it to the host first"
    )


class ChunkContext(NamedTuple):
    """Prefixes the message of an input error with the chunk that caused it."""

    chunk_index: object
    first_row: int | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if error is not None and kind in (TypeError, ValueError):
            start = "" if self.first_row is None else f", which starts at row {self.first_row}"
            error.args = (f"in chunk {self.chunk_index}{start}: {error}",)
