"""Shows edits as the lines of a diff."""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.loader.ldcache import CACHE_PATH
from imagelint.repair.draft import Draft
from imagelint.repair.edits import Change, FileEdit, Link, Patch, Write


def edit_lines(change: Change, before: Draft) -> Iterator[str]:
    for name, value in change.env.items():
        if (old := before.analysis.launch.env.get(name)) is not None:
            yield f"- ENV {name}={old}"
        if value is not None:
            yield f"+ ENV {name}={value}"
    # The library that the finding is about comes first, since a long list is cut short.
    lead = change.takeover.losing.partition(".so")[0] if change.takeover else "/"
    for path in sorted(
        change.files, key=lambda path: (not path.startswith(f"{lead}.so"), path.count("/"), path)
    ):
        edit = change.files[path]
        for number, line in enumerate(_file_lines(path, edit, before)):
            yield f"{line} ({edit.remark})" if edit.remark and not number else line


def _file_lines(path: str, edit: FileEdit, before: Draft) -> Iterator[str]:
    tree = before.analysis.tree
    node = tree.lstat(path)
    if isinstance(edit, Link):
        yield f"{'~' if node else '+'} {path} -> {edit.target}"
    elif isinstance(edit, Write) and path == CACHE_PATH:
        yield f"~ {path}"
    elif isinstance(edit, Write):
        old, new = (
            (tree.text(path) or "").splitlines(),
            edit.data.decode(errors="backslashreplace").splitlines(),
        )
        yield from (f"- {path}: {line}" for line in old if line not in new)
        yield from (f"+ {path}: {line}" for line in new if new.count(line) > old.count(line))
    elif isinstance(edit, Patch):
        elf = node.entry.elf if node else None
        if edit.search_path and elf and (elf.runpath or elf.rpath):
            yield f"- {path}: {'RUNPATH' if elf.runpath else 'RPATH'} {elf.runpath or elf.rpath}"
        if edit.search_path:
            yield f"+ {path}: {' '.join(edit.search_path)}"
        if edit.clears_stack:
            yield f"- {path}: executable stack"
    else:
        yield f"- {path}"
