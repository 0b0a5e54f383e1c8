"""File names from other systems, on one that forbids some."""

import os
import re

IS_WINDOWS = os.name == "nt"
_DEVICE = re.compile(r"^(con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³]|conin\$|conout\$)(?= *(\.|$))", re.I)
_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"|?*]|(?<!^\.)(?<!^)[. ]$')


def storable(name: str) -> str:
    """One step of a path as this system can store it. On Windows, aux.jpg becomes aux_.jpg."""
    if not IS_WINDOWS:
        return name
    return _DEVICE.sub(r"\1_", _FORBIDDEN.sub(lambda found: f"%{ord(found[0]):02X}", name))
