"""Telling a URL from a path, and showing one without its secrets."""

import os
import re
from collections.abc import Iterable

from stylegan_fast.captions import numbered

# A password may have been typed with its /, ?, # or @ unescaped, and a path or a query may hold an @ too.
_FULL_HOST = r"(?:(?:[\w-]+\.)+[a-zA-Z][\w-]*|\d+(?:\.\d+){3}|localhost|\[[^\]]*\])(?::\d+)?(?:[/?#]|$)"
_LOGINS = (
    rf"(?=[^:@/?#]*(?:[/?]|$)|{_FULL_HOST})",  # none
    rf".*?@(?={_FULL_HOST})",
    r"[^/]*@",  # before a host of one word
    r"[^/]*:(?!\d*/)[^@]*@",  # the same, after a colon that starts no port
)


def is_url(source: str | os.PathLike[str]) -> bool:
    """A URL that has been through `Path` has only one slash."""
    return re.match(r"(?i)\s*https?:/", str(source)) is not None


def without_secrets(source: str) -> str:
    """A URL's password and signed query stay out of logs and results. A Drive link's id is its name."""
    if not is_url(source):
        return source
    plain = re.sub(rf"^(\s*\w+:/+)(?:{'|'.join(_LOGINS)})|[?#].*", r"\1", source)
    drive = re.match(r"https://drive\.(?:usercontent\.)?google\.com/.*?[?&](id=[\w-]+)", source)
    return f"{plain}?{drive[1]}" if drive else plain


def public_names(sources: Iterable[str]) -> list[str]:
    """With no secrets, and numbered where they would be alike: two URLs may differ in their queries alone."""
    return numbered(map(without_secrets, sources))
