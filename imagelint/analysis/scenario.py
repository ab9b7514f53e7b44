"""The ways in which an image gets started: environment, working directory and library cache."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from imagelint.analysis.state import State
from imagelint.errors import ConfigError, suggest
from imagelint.globs import globs, translate
from imagelint.loader.ldcache import LdCache
from imagelint.loader.ldconfig import ldconfig
from imagelint.loader.loader import Loader
from imagelint.loader.model import HostLibrary, Settings
from imagelint.policy.model import Policy, Runtime
from imagelint.rootfs.tree import Tree
from imagelint.startup.follow import Startup, follow_command, follow_scripts

DEFAULT_RUNTIME = "docker"
PASSWORD_FILE = "/etc/passwd"
LOADER_VARIABLES = ("LD_*", "GLIBC_TUNABLES")


@dataclass(frozen=True)
class Launch:
    """What the image's configuration and the user say about starting it."""

    env: Mapping[str, str] = field(default_factory=dict)  # the image's own
    overrides: Mapping[str, str] = field(default_factory=dict)  # the user's, on top of that
    doubtful: frozenset[str] = frozenset()  # variables of `env` that may have another value
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    workdir: str = "/"
    home: str = "/root"  # of the image's user; runtimes set HOME to it
    runtime: str = DEFAULT_RUNTIME
    mounts: tuple[str, ...] = ()  # real paths whose content is the host's

    @property
    def full_env(self) -> dict[str, str]:
        return {"HOME": self.home, **self.env, **self.overrides}


@dataclass(eq=False)
class Scenario:
    runtime: Runtime
    tree: Tree
    env: Mapping[str, str]
    cwd: str
    cache: LdCache | None  # None for the one that the image ships
    host_libraries: tuple[HostLibrary, ...]
    startup: Startup  # of the entrypoint and command, or of the shell's files
    selected: bool = False  # a failure here counts in full
    covers: list[str] = field(default_factory=list)  # the runtimes under which everything loads alike
    base: Loader | None = None  # a loader of a like image, whose symbol checks can be reused
    _starts: dict[str, State] = field(default_factory=dict, init=False)

    @cached_property
    def loader(self) -> Loader:
        make = self.base.derive if self.base else Loader
        return make(self.tree, Settings(self.env, self.cwd, self.host_libraries), self.cache)

    def start(self, program: str) -> State:
        if program not in self._starts:
            process = self.loader.start(program)
            self._starts[program] = State(program, process, process.startup)
        return self._starts[program]

    def with_env(self, env: Mapping[str, str]) -> Scenario:
        return replace(self, env=env, base=self.loader)

    def absolute(self, path: str) -> str:
        return path if path.startswith("/") else f"{self.cwd}/{path}"


def home_of(user: str, tree: Tree) -> str:
    """Return the home directory of a user as an image's configuration names it."""
    name = user.partition(":")[0] or "0"
    records = (line.split(":") for line in (tree.text(PASSWORD_FILE) or "").splitlines())
    homes = (record[5] for record in records if len(record) > 5 and name in (record[0], record[2]))
    return next(homes, "/root" if name in ("0", "root") else "/")


def find_runtime(policy: Policy, name: str) -> Runtime:
    runtimes = {runtime.name.lower(): runtime for runtime in policy.runtimes}
    if name.lower() not in runtimes:
        raise ConfigError(f"unknown runtime {name!r}{suggest(name, runtimes)}")
    return runtimes[name.lower()]


def watched_variables(policy: Policy) -> Callable[[str], bool]:
    """Return a test for the variables that can change what gets loaded."""
    patterns = [*LOADER_VARIABLES, "PATH", "PYTHONPATH", "PYTHONHOME"]
    for system in policy.plugins:
        patterns += system.selection.variables if system.selection else ()
        patterns += re.findall(r"\$\{(\w+)\}", " ".join(system.directories))
    for family in policy.families:
        patterns += family.prefix_variables
    return globs(tuple(patterns)).matches


class Scenarios:
    """Makes the scenarios of one image."""

    def __init__(self, tree: Tree, launch: Launch, policy: Policy, *, host_driver: bool = True) -> None:
        self._tree = tree
        self._launch = launch
        self._policy = policy
        self._host_driver = host_driver
        self._watched = watched_variables(policy)
        self._rebuilt: dict[bool, tuple[Tree, LdCache]] = {}

    def named(self, name: str) -> Scenario:
        return self._make(find_runtime(self._policy, name))

    def chosen(self, base: Loader | None) -> Scenario:
        scenario = self.named(self._launch.runtime)
        scenario.selected, scenario.covers, scenario.base = True, [scenario.runtime.name], base
        return scenario

    def beside(self, chosen: Scenario) -> list[Scenario]:
        """Return the chosen scenario, then each other one in which something could load differently."""
        demanded = {name for target in self._policy.targets for name in target.runtimes}
        distinct = {self._effect(chosen): chosen}
        for runtime in self._policy.runtimes:
            if runtime.checked or runtime.name in demanded or runtime.checked_if_set in self._launch.full_env:
                scenario = self._make(runtime)
                scenario.base = chosen.loader
                scenario = distinct.setdefault(self._effect(scenario), scenario)
                scenario.selected |= runtime.name in demanded
                scenario.covers += [runtime.name] * (runtime.name not in scenario.covers)
        return list(distinct.values())

    @cached_property
    def _startup(self) -> Startup:
        launch = self._launch
        argv = (*launch.entrypoint, *launch.command)
        return follow_command(self._tree, argv, launch.full_env, launch.workdir, self._watched)

    def _make(self, runtime: Runtime) -> Scenario:
        launch = self._launch
        if runtime.entrypoint:
            startup = self._startup
        else:
            startup = follow_scripts(self._tree, (), launch.full_env, launch.workdir, self._watched)
        if scripts := [startup.env[name] for name in runtime.shell_variables if startup.env.get(name)]:
            startup = follow_scripts(self._tree, scripts, startup.env, startup.cwd, self._watched)
        env = dict(startup.env)
        if runtime.appends_library_path:
            entries = [env.get("LD_LIBRARY_PATH", ""), *runtime.appends_library_path]
            env["LD_LIBRARY_PATH"] = ":".join(filter(None, entries))
        tree, cache = self._tree, None
        if runtime.cache != "shipped" or startup.runs_ldconfig:
            tree, cache = self._rebuild(runtime.cache == "rebuilt-system-first")
        return Scenario(runtime, tree, env, startup.cwd, cache, self._host_libraries(runtime, env), startup)

    def _host_libraries(self, runtime: Runtime, env: Mapping[str, str]) -> tuple[HostLibrary, ...]:
        searched = [entry.rstrip("/") for entry in split_library_path(env.get("LD_LIBRARY_PATH", ""))]
        if not self._host_driver or runtime.driver_directory not in (None, *searched):
            return ()
        groups = [(item.names, item.symbols) for driver in self._policy.drivers for item in driver.libraries]
        if runtime.host_libraries:
            groups.append((runtime.host_libraries, ""))
        return tuple(
            HostLibrary(re.compile("|".join(map(translate, names))), re.compile(symbols.encode()))
            for names, symbols in groups
        )

    def _rebuild(self, system_first: bool) -> tuple[Tree, LdCache]:
        if system_first not in self._rebuilt:
            result = ldconfig(self._tree, system_directories(self._tree) if system_first else ())
            tree = self._tree.with_layer(result.layer()) if result.links else self._tree
            self._rebuilt[system_first] = tree, result.cache
        return self._rebuilt[system_first]

    def _effect(self, scenario: Scenario) -> object:
        """Reduce a scenario to what can change a load."""
        env = frozenset(item for item in scenario.env.items() if self._watched(item[0]))
        files: dict[tuple[str, int, object], object] = {}
        for entry in (scenario.cache or self._shipped_cache).entries:
            if (key := (entry.name, entry.flags, entry.hwcaps or entry.hwcap)) not in files:
                node = scenario.tree.file(entry.path)
                files[key] = node and node.entry
        reached = frozenset(item for item in files.items() if item[1])
        return env, scenario.cwd, reached, scenario.host_libraries

    @cached_property
    def _shipped_cache(self) -> LdCache:
        return LdCache.of(self._tree)


def split_library_path(value: str) -> list[str]:
    return re.split("[:;]", value) if value else []


def system_directories(tree: Tree) -> Sequence[str]:
    """Return the directories that the NVIDIA hook names on ldconfig's command line."""
    multiarch = [f"/usr/lib/{name}" for name in sorted(tree.children("/usr/lib")) if "-linux-gnu" in name]
    return multiarch or ["/usr/lib64"]
