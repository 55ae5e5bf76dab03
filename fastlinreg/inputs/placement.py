"""Puts the columns of a call on one device. Nothing is copied from a device to the host."""

from ..backends.cuda.device import Device, upload, use_device
from ..errors import create_device_error
from ..model import ModelSpec
from .column import Column

# One thread holds a whole state, which grows with the square of the term count.
MAX_DEVICE_TERMS = 64


def reject_device(feature: str, *columns: Column) -> None:
    for column in columns:
        if column.device is not None:
            raise create_device_error(feature, column.name, column.device)


def check_same_device(name: str, device: Device | None, other: Column) -> None:
    if str(device) != str(other.device):
        raise ValueError(
            f"{name} is on {device or 'the host'} and {other.name} is on "
            f"{other.device or 'the host'}: move them to one device"
        )


def _upload_column(column: Column, device: Device) -> Column:
    source = column.read_all_rows()
    values, has_masked_nan = source.values, source.has_masked_nan
    if type(values) is not range:
        if source.mask is not None or values.dtype.kind not in "biufc":
            values = source.to_array()
            has_masked_nan |= source.mask_role == "masked"
        values = upload(values)
    return source.replace(values=values, mask=None, has_masked_nan=has_masked_nan, device=device)


def place_columns(columns: list[Column], anchor: Column) -> list[Column]:
    """The columns on the device of `anchor`. Those of one dimension or none may be uploaded."""
    if anchor.device is None:
        for column in columns:
            if column.device is not None:
                check_same_device(column.name, column.device, anchor)
        return columns
    for column in columns:
        if column.device is not None or len(column.shape) > 1 or column.matrix_index is not None:
            check_same_device(column.name, column.device, anchor)
    with use_device(anchor.device):
        return [c if c.device else _upload_column(c, anchor.device) for c in columns]


def check_device_model(model: ModelSpec, response: Column) -> None:
    if model.cov_type != "nonrobust":
        reject_device(f"cov_type={model.cov_type!r}", response)
    if model.term_count > MAX_DEVICE_TERMS:
        reject_device(f"a fit of more than {MAX_DEVICE_TERMS} predictors", response)
