"""A project's settings: `.imagelint.toml`, or `[tool.imagelint]` in `pyproject.toml`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from imagelint.errors import ConfigError, suggest
from imagelint.findings import Finding, Ignored, ImageReport, Severity
from imagelint.globs import globs
from imagelint.policy.load import target_names
from imagelint.rules.registry import RULES
from imagelint.tomlfile import convert, read_toml

OWN_FILE = ".imagelint.toml"
PYPROJECT = "pyproject.toml"


class Ignore(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Matches the findings that fit all of its conditions."""

    reason: str
    rule: str | None = None
    path: str | None = None
    fingerprint: str | None = None
    expires: date | None = None  # the last day on which it applies

    def __str__(self) -> str:
        conditions = {"rule": self.rule, "path": self.path, "fingerprint": self.fingerprint}
        return " and ".join(f"{key} {value}" for key, value in conditions.items() if value)

    @property
    def is_expired(self) -> bool:
        return self.expires is not None and self.expires < datetime.now(UTC).date()

    def matches(self, finding: Finding) -> bool:
        if self.rule not in (None, finding.rule) or self.fingerprint not in (None, finding.fingerprint):
            return False
        if self.path is None:
            return True
        pattern = self.path.rstrip("/")
        covers = globs((pattern, f"{pattern}/**/*")).matches
        # One cause can fail many files. Giving up on one of them must not silence the others.
        if any(map(covers, finding.affected)):
            return all(map(covers, finding.affected))
        return any(map(covers, finding.paths))


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    policies: tuple[str, ...] = ()
    runtime: str | None = None
    fail_on: Literal["error", "warning", "never"] | None = None
    severities: dict[str, Literal["error", "warning", "note"]] = {}
    ignore: tuple[Ignore, ...] = ()

    @property
    def rule_severities(self) -> dict[str, Severity]:
        return {rule: Severity(word) for rule, word in self.severities.items()}

    def set_aside_ignored(self, report: ImageReport) -> None:
        kept = []
        for finding in report.findings:
            if entry := next(
                (item for item in self.ignore if item.matches(finding) and not item.is_expired), None
            ):
                report.ignored.append(Ignored(finding, entry.reason, entry.expires))
            else:
                kept.append(finding)
        report.findings = kept

    def stale_ignores(self, reports: Iterable[ImageReport]) -> Iterator[str]:
        ignored = [item.finding for report in reports for item in report.ignored]
        for entry in self.ignore:
            if entry.is_expired:
                yield f"the ignore for {entry} expired on {entry.expires} ({entry.reason})"
            elif not any(map(entry.matches, ignored)):
                yield f"the ignore for {entry} is unused ({entry.reason})"


def find_config(*starts: str | os.PathLike[str]) -> Config:
    """Read the nearest file, looking upward from each directory as far as the top of its repository."""
    for start in (Path(start).resolve() for start in starts):
        for directory in (start, *start.parents):
            if os.path.lexists(own := directory / OWN_FILE):
                return load_config(own)
            if os.path.isfile(project := directory / PYPROJECT):
                table = _tool_table(read_toml(project))
                if table is not None:
                    return _parse(table, project)
            if os.path.lexists(directory / ".git"):
                break
    return Config()


def load_config(file: str | os.PathLike[str]) -> Config:
    path = Path(file).expanduser()
    document = read_toml(path)
    table = _tool_table(document)
    if table is None and path.name == PYPROJECT:
        raise ConfigError(f"{path}: there is no [tool.imagelint] table")
    is_nested = table is not None and (
        path.name == PYPROJECT or not document.keys() & Config.__struct_encode_fields__
    )
    return _parse(table if is_nested else document, path)


def _tool_table(document: dict[str, Any]) -> Any:
    tools = document.get("tool")
    return tools.get("imagelint") if isinstance(tools, dict) else None


def _parse(table: Any, path: Path) -> Config:
    config = convert(_with_lower_case_levels(table), Config, path)
    return msgspec.structs.replace(
        config,
        policies=tuple(_policy(name, path) for name in config.policies),
        severities={_rule(rule, f"{path}: severities"): level for rule, level in config.severities.items()},
        ignore=tuple(_ignore(entry, f"{path}: ignore[{n}]") for n, entry in enumerate(config.ignore)),
    )


def _with_lower_case_levels(table: Any) -> Any:
    """The flags take "Warning" for "warning", so the file does too."""

    def lower(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: lower(item) for key, item in value.items()}
        return value.strip().lower() if isinstance(value, str) else value

    if not isinstance(table, dict):
        return table
    return {key: lower(value) if key in ("fail-on", "severities") else value for key, value in table.items()}


def _policy(name: str, config_file: Path) -> str:
    """A policy file is named relative to the configuration, not to where the command runs."""
    if name.lower() in target_names():
        return name
    path = config_file.parent / os.path.expanduser(name.replace("\\", "/"))
    if not path.is_file():
        raise ConfigError(
            f"{config_file}: policies: no policy or file named {name!r}{suggest(name, target_names())}"
        )
    return str(path)


def _rule(name: str, place: str) -> str:
    rule = name.strip().lower().replace("_", "-")
    if rule not in RULES:
        raise ConfigError(f"{place}: unknown rule {name!r}{suggest(name, RULES)}")
    return rule


def _ignore(entry: Ignore, place: str) -> Ignore:
    if not entry.reason.strip():
        raise ConfigError(f"{place}: the reason is empty")
    conditions = [value for value in (entry.rule, entry.path, entry.fingerprint) if value is not None]
    if not conditions or not all(value.strip() for value in conditions):
        raise ConfigError(f"{place}: give a rule, a path or a fingerprint, and leave none of them empty")
    fingerprint = entry.fingerprint and entry.fingerprint.strip().lower()
    if fingerprint and not re.fullmatch("[0-9a-f]{16}", fingerprint):
        raise ConfigError(
            f"{place}: {entry.fingerprint!r} is not a fingerprint, which has 16 hexadecimal digits"
        )
    return msgspec.structs.replace(
        entry,
        rule=entry.rule and _rule(entry.rule, place),
        path=entry.path and entry.path.strip(),
        fingerprint=fingerprint,
    )
