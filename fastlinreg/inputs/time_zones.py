"""Time zones as text, which does not depend on the library that supplied them."""

import datetime as dt
import re
from zoneinfo import ZoneInfo

from .column import Container

_OFFSET = re.compile(r"([+-])(\d\d):(\d\d)(?::(\d\d))?")


def get_zone_name(zone: dt.tzinfo | str | None) -> str | None:
    """The IANA name, or a fixed offset such as "+05:30"."""
    if zone is None:
        return None
    name = (
        zone if isinstance(zone, str) else getattr(zone, "key", None) or getattr(zone, "zone", None)
    )
    if not name and not isinstance(zone, str):
        if path := getattr(zone, "_filename", None):  # dateutil has no public name.
            return get_zone_name(path.rpartition("zoneinfo/")[2])
        offset = zone.utcoffset(None) or zone.utcoffset(dt.datetime(2000, 1, 1)) or dt.timedelta()
        name = dt.time(tzinfo=dt.timezone(offset)).isoformat()[len("00:00:00") :]
    return "UTC" if name in ("+00:00", "Etc/UTC", "utc") else name


def create_zone(name: str) -> dt.tzinfo:
    if match := _OFFSET.fullmatch(name):
        hours, minutes, seconds = (int(match[1] + (part or "0")) for part in match.groups()[1:])
        return dt.timezone(dt.timedelta(hours=hours, minutes=minutes, seconds=seconds))
    return dt.UTC if name == "UTC" else ZoneInfo(name)


def convert_from_utc(times: Container, name: str) -> Container:
    """Naive pandas times in that zone. pandas chooses its own class for a zone with a name."""
    return times.tz_localize("UTC").tz_convert(
        create_zone(name) if _OFFSET.fullmatch(name) else name
    )
