"""An image's history keeps build arguments and URLs as they were typed, and reports get passed around."""

import re

_NAME = r"(?:TOKEN|SECRET|PASSW(?:OR)?D|CREDENTIALS?|(?:API|ACCESS|PRIVATE|LICENSE)[_-]?KEY|_PAT|_PASS)"
_SECRET = re.compile(
    rf"""(?ix)
    ( {_NAME} (?:_\w{{0,40}})? = | --(?:password|token)\ | Authorization:\ (?:\w+\ )? )
      (?: "[^"]*" | '[^']*' | [^\s"']+ )
    | ( :// ) [^\s/]+ (?=@)"""
)


def masked(command: str) -> str:
    return _SECRET.sub(lambda found: f"{found[1] or found[2]}***", command)
