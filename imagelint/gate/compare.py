"""What changed between two images. These records are the JSON output of `diff`, field for field."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import msgspec

from imagelint.analysis.analyze import is_in_use
from imagelint.blame.history import read_steps
from imagelint.blame.settings import changer
from imagelint.findings import FileRef, Finding, Ignored, LayerRef, Report, Setting, Unchecked
from imagelint.gate.baseline import Baseline, steady
from imagelint.inspection import Inspection, inspect_source
from imagelint.loader.ldcache import CACHE_PATH
from imagelint.loader.model import Loaded, Via
from imagelint.options import Options
from imagelint.report.describe import file_ref, layer_ref
from imagelint.report.summarise import summarise
from imagelint.review import Review
from imagelint.rootfs.tree import is_under, split


class Change(msgspec.Struct, kw_only=True):
    """A library name that now resolves to another file, or to another version of the same one."""

    name: str
    old: FileRef
    new: FileRef
    via: str  # how the loader finds the new one
    users: list[str]  # what asks for it
    layer: LayerRef | None  # the one responsible
    setting: str | None  # the ENV step responsible, where no layer is
    in_stack: bool  # part of the GPU and network stack


class DiffReport(msgspec.Struct, kw_only=True):
    schema: int = 1
    old: str
    new: str
    gained: list[Finding]
    lost: list[Finding]
    unchanged: list[Finding]
    ignored: list[Ignored]
    libraries: list[Change]
    unchecked: list[Unchecked]
    remarks: list[str]
    failed: bool


@dataclass(frozen=True)
class _Provider:
    file: FileRef
    size: int

    def is_same(self, other: _Provider) -> bool:
        mine, theirs = (
            (item.file.path, item.file.version, item.file.packages, item.size) for item in (self, other)
        )
        return mine == theirs


class _Resolution:
    """Which file each object gets for each name. It outlives the image's tree."""

    def __init__(self, inspection: Inspection) -> None:
        self.users: dict[str, dict[str, Loaded]] = {}
        for user, name, loaded in _bindings(inspection):
            self.users.setdefault(name, {}).setdefault(user, loaded)
        paths = {loaded.path for users in self.users.values() for loaded in users.values()}
        nodes = {path: inspection.analysis.tree.file(path) for path in paths}
        self.providers = {
            path: _Provider(file_ref(path, "provider", inspection), node.entry.size if node else 0)
            for path, node in nodes.items()
        }
        self.sizes = {node.path: node.entry.size for node in inspection.analysis.inventory.objects}


def _bindings(inspection: Inspection) -> Iterator[tuple[str, str, Loaded]]:
    """A load that fails is included: the library that it was given is often why."""
    seen = set()
    for load in inspection.analysis.main.loads():
        if not is_in_use(load) or load.after:
            continue
        for state in load.state.history():
            if state in seen:
                continue
            seen.add(state)
            root, name = state.step.root, state.step.request.name
            if root and state.opens and "/" not in name and not root.host:
                yield state.opens[-1].caller or state.program, name, root
            for loaded in state.step.mapped:
                for name, provider in loaded.dependencies.items():
                    if not provider.host:
                        yield loaded.path, name, provider


def compare(
    old: str | os.PathLike[str], new: str | os.PathLike[str], review: Review, fail_on: str, options: Options
) -> DiffReport:
    with inspect_source(old, options) as inspection:
        earlier = summarise(inspection, notes=review.needs_earlier_notes, fixes=False)
        before = _Resolution(inspection)
    with inspect_source(new, options) as inspection:
        later = replace(review, baseline=Baseline(earlier.source, [earlier])).of_inspection(inspection)
        changes = sorted(_changes(before, inspection), key=lambda change: (not change.in_stack, change.name))
    report: Report = review.gather([later], fail_on)
    remaining = {
        item.fingerprint
        for item in (*later.findings, *later.inherited, *(item.finding for item in later.ignored))
    }
    return DiffReport(
        old=earlier.source,
        new=later.source,
        gained=later.findings,
        lost=[item for item in review.shown(earlier.findings) if item.fingerprint not in remaining],
        unchanged=later.inherited,
        ignored=later.ignored,
        libraries=changes,
        unchecked=later.unchecked,
        remarks=report.remarks,
        failed=report.failed,
    )


def _changes(before: _Resolution, inspection: Inspection) -> Iterator[Change]:
    after, families = _Resolution(inspection), inspection.analysis.families
    for name in after.users.keys() & before.users.keys():
        had = {user: loaded.path for user, loaded in before.users[name].items()}
        had = {steady(user): path for user, path in had.items()} | had
        counts = Counter(loaded.path for loaded in before.users[name].values())
        groups: dict[tuple[str, str], dict[str, Loaded]] = {}
        for user, loaded in after.users[name].items():
            # A newcomer is compared with what the others got.
            usual = loaded.path if loaded.path in counts else counts.most_common(1)[0][0]
            old = had.get(user) or had.get(steady(user)) or usual
            if not before.providers[old].is_same(after.providers[loaded.path]):
                groups.setdefault((old, loaded.path), {})[user] = loaded
        for (old, new), users in sorted(groups.items()):
            # A library's own siblings get it as a matter of course. What else does is the news.
            ranked = sorted(users, key=lambda user: (is_under(user, split(new)[0]), user))
            loaded = min(map(users.__getitem__, ranked), key=lambda item: item.via is Via.PATH)
            layer, setting = _responsible(old, loaded, before, inspection)
            family = families.of(new)
            yield Change(
                name=name,
                old=before.providers[old].file,
                new=after.providers[new].file,
                via=loaded.via.value,
                users=ranked,
                layer=layer,
                setting=setting,
                in_stack=bool(family and family.stack),
            )


def _responsible(
    old: str, loaded: Loaded, before: _Resolution, inspection: Inspection
) -> tuple[LayerRef | None, str | None]:
    """Blame the file if it is new, and otherwise whatever now leads to it."""
    tree = inspection.analysis.tree
    node = tree.file(loaded.path)
    if old == loaded.path or not node or before.sizes.get(loaded.path) != node.entry.size:
        return layer_ref(tree.layer_of(loaded.path), inspection), None
    if removals := [position for path, position in tree.removed(split(old)[1]) if path == old]:
        return layer_ref(max(removals), inspection), None
    steps = read_steps(inspection.image.config.get("history") or [])
    if loaded.path_owner is None:
        for path in (loaded.path, old):
            for setting in (Setting("LD_LIBRARY_PATH", split(path)[0]), Setting("LD_PRELOAD", path)):
                if step := changer(steps, setting, [old], tree):
                    return None, f"ENV {step.text}"
    leads = [
        loaded.opened_as,
        loaded.path_owner.path
        if loaded.path_owner
        else CACHE_PATH
        if loaded.via is Via.CACHE
        else loaded.path,
    ]
    positions = [tree.layer_of(found.path) or 0 for found in map(tree.lstat, leads) if found]
    return layer_ref(max(positions, default=None), inspection), None
