"""Keeps keys and passwords out of whatever we record or print."""

import re
from collections.abc import Iterable, Mapping

HIDDEN = "***"
_SECRET_NAME = r"(?:[\w-]*[_-])?(?:api[_-]?key|key|token|secret|password)"
# --api-key VALUE, --hf-token=VALUE or HF_TOKEN=VALUE
_IN_A_COMMAND = re.compile(
    rf"""(?<![\w-])(?:(?:--{_SECRET_NAME}|-hft)[=\s]+|{_SECRET_NAME}=)['"]?(?P<value>[^\s'"$-][^\s'"]*)""", re.I
)
_SHORTEST = 4  # Hiding every "1" or "no" would only garble the text.


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        hidden = {secret.strip() for secret in secrets if len(secret.strip()) >= _SHORTEST}
        self._secrets = sorted(hidden - {"true", "false", "True", "False"}, key=len, reverse=True)

    @classmethod
    def of(cls, env: Mapping[str, str], *commands: str) -> "Redactor":
        """Knows the values of the variables and flags that are named like a secret."""
        values = [value for name, value in env.items() if re.fullmatch(_SECRET_NAME, name, re.I)]
        values += [match["value"] for command in commands for match in _IN_A_COMMAND.finditer(command)]
        return cls([*values, *(part for value in values for part in value.split(","))])

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return text
