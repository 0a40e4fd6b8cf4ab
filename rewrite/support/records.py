"""Reports as data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any


def plain(value: Any) -> Any:
    """Ready for JSON: a record becomes a dict of the fields in its repr, and a number that is not finite None."""
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value) if field.repr}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return plain(value._asdict()) if hasattr(value, "_asdict") else list(map(plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
