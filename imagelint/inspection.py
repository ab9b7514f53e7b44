"""Opens a source, and takes it as far as an analysis. Every command starts here."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from imagelint.analysis.analyze import Analysis, capture_rules
from imagelint.analysis.scenario import DEFAULT_RUNTIME, Launch, find_runtime, home_of, watched_variables
from imagelint.errors import ConfigError
from imagelint.image.model import Image, Layer
from imagelint.image.sources import open_image
from imagelint.index.cache import LayerCache, Records
from imagelint.index.model import LayerIndex
from imagelint.options import Options
from imagelint.policy.load import load_policy
from imagelint.policy.model import Policy
from imagelint.progress import SILENT, Progress
from imagelint.rootfs.build import build_tree
from imagelint.rootfs.edit import real_place
from imagelint.rootfs.tree import Tree
from imagelint.rules.engine import find_problems
from imagelint.rules.problem import Problem


@dataclass
class Inspection:
    image: Image
    shipped: Tree  # the image's own files, without mounts
    analysis: Analysis
    mounts: Sequence[tuple[str, str]]  # each host path, with its real place in the image
    progress: Progress

    @cached_property
    def problems(self) -> list[Problem]:
        self.progress.begin("Loading every process")
        return find_problems(self.analysis)


@contextmanager
def inspect_source(
    source: str | os.PathLike[str], options: Options, *, before_reading: Callable[[Image], None] | None = None
) -> Iterator[Inspection]:
    policy = checked_policy(options)
    with open_image(
        os.fspath(source),
        platform=options.get("platform"),
        insecure=options.get("insecure", False),
        progress=options.get("progress", SILENT),
    ) as image:
        if before_reading:
            before_reading(image)
        yield inspect_image(image, policy, options)


def checked_policy(options: Options) -> Policy:
    """Load the policy. Mistakes in the options show here, before any long work."""
    policy = load_policy(options.get("policies", ()))
    find_runtime(policy, options.get("runtime") or DEFAULT_RUNTIME)
    for mount in options.get("mounts", ()):
        _split_mount(mount)
    return policy


def layer_cache(options: Options) -> LayerCache | None:
    if not options.get("cache", True):
        return None
    return LayerCache(options.get("cache_dir"), options.get("cache_size"))


def inspect_image(
    image: Image, policy: Policy, options: Options, records: Records | None = None
) -> Inspection:
    """`records` stands in for the cache that the options name."""
    progress = options.get("progress", SILENT)

    def read(layers: Sequence[Layer]) -> Tree:
        return build_tree(
            replace(image, layers=tuple(layers)),
            capture_rules(policy),
            cache=records or layer_cache(options),
            jobs=options.get("jobs"),
            progress=progress,
        )

    tree = shipped = read(image.layers)
    runtime = DEFAULT_RUNTIME
    if image.cluster:
        from imagelint.startup.stored import default_runtime, with_stored_settings

        image = with_stored_settings(image, tree, options.get("env", {}), watched_variables(policy))
        runtime = default_runtime(image)
    mounts = []
    for host, place in map(_split_mount, options.get("mounts", ())):
        from imagelint.image.directory import DirectoryFiles

        # A runtime follows the image's links to the mount point, and the mount hides what was there.
        found = tree.resolve(place)
        place = found.path if found else real_place(tree, place)
        (mounted,) = read([Layer(DirectoryFiles(host, place))]).layers
        tree = tree.with_layer(LayerIndex(mounted.directories, opaque=[place]))
        mounts.append((host, place))
    launch = Launch(
        env=image.env,
        overrides=options.get("env", {}),
        doubtful=image.doubtful_env,
        entrypoint=image.entrypoint,
        command=image.command,
        workdir=image.workdir,
        home=home_of(image.user, tree),
        runtime=options.get("runtime") or runtime,
        mounts=tuple(place for _, place in mounts),
    )
    return Inspection(image, shipped, Analysis(tree, launch, policy), mounts, progress)


def _split_mount(text: str) -> tuple[str, str]:
    host, separator, place = text.removesuffix(":ro").removesuffix(":rw").rpartition(":/")
    place = "/".join(part for part in place.split("/") if part not in ("", "."))
    if not (host and separator and place) or ".." in place.split("/"):
        raise ConfigError(
            f"--mount {text}: expected HOST:CONTAINER, with an absolute path below / in the container"
        )
    if not os.path.exists(host := os.path.expanduser(host)):
        raise ConfigError(f"--mount {text}: there is no {host}")
    return os.path.realpath(host), f"/{place}"
