"""What a column's name tells."""

import re
from collections.abc import Sequence

# id, row_id, "Individual ID", userId, and the names that a saved row index goes by.
_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|unnamed: 0|__index_level_\d+__|)|.*[a-z](Id|ID)")


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name.strip()))


def find_name(name: str, names: Sequence[str]) -> str | None:
    """The exact name, or else the only one that differs in case and outer spaces alone."""
    if name in names:
        return name
    alike = [other for other in names if other.strip().lower() == name.strip().lower()]
    return alike[0] if len(alike) == 1 else None
