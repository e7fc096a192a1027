"""Keeps the passwords and tokens in URLs out of reports, baselines and logs."""

import re

_PASSWORD = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"""(?<=\S)\?(?!\s)\S*?(?=['")\]}]*(\s|$))""")


def without_secrets(text: str) -> str:
    """Drops the user, password and query of each URL in `text`, even one that is quoted from its path on."""
    return _QUERY.sub("", _PASSWORD.sub("", text))
