"""Sets up the process that a witness describes, and watches the real loader take it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from imagelint.analysis.analyze import Analysis
from imagelint.analysis.scenario import LOADER_VARIABLES, Scenario, Scenarios
from imagelint.analysis.state import Open, State
from imagelint.globs import globs
from imagelint.image.engine import Engine
from imagelint.index.model import SYMLINK
from imagelint.inspection import Inspection
from imagelint.loader.ldcache import CACHE_PATH, LdCache
from imagelint.loader.model import Request
from imagelint.rootfs.tree import Tree, join, split
from imagelint.startup.follow import Missing, script_interpreter
from imagelint.verify import container, probe
from imagelint.verify.machines import machine_of
from imagelint.verify.stand_ins import stand_ins
from imagelint.verify.verdict import Kind, Observation, observe


def scenario_of(analysis: Analysis, runtime: str, extra: Mapping[str, str]) -> Scenario:
    scenario = Scenarios(analysis.tree, analysis.launch, analysis.policy).named(runtime)
    scenario.base = analysis.scenario.loader
    return scenario.with_env({**scenario.env, **extra}) if extra else scenario


def simulate(scenario: Scenario, program: str, requests: Sequence[Request]) -> State | None:
    """Return where the model ends up, or None for a program that is no ELF file."""
    node = scenario.tree.file(scenario.absolute(program))
    if node is None or node.entry.elf is None:
        return None
    state = scenario.start(program)
    for request in requests:
        state = state.then(Open(request))
    return state


@dataclass(frozen=True)
class Stage:
    """An image in an engine, with the analysis of that same image."""

    engine: Engine
    name: str
    inspection: Inspection
    analysis: Analysis
    edits: bytes = b""  # a tar to unpack over it, where no layer can be added

    def replay(self, scenario: Scenario, program: str, requests: Sequence[Request]) -> Observation:
        interpreter = script_interpreter(scenario.tree, program, scenario.env, scenario.cwd)
        if _is_run_by_env(scenario, program) and interpreter:
            # The probe would stop the process in env. The engine searches PATH just as env does.
            program = interpreter.name if isinstance(interpreter, Missing) else interpreter
        state = simulate(scenario, interpreter if isinstance(interpreter, str) else program, requests)
        used, library, hosts = probe.Probe(requests), b"", {}
        if state:
            elf = state.process.program.elf
            assert elf
            if elf.interpreter is None and not state.failure:
                return Observation(Kind.UNKNOWN, (f"{program} is statically linked, so no loader runs",))
            if (machine := machine_of(elf)) is None:
                return Observation(Kind.UNKNOWN, ("only x86-64 and arm64 programs can be replayed",))
            library = used.build(machine, state.process.glibc_version)
            hosts = stand_ins([item for step in state.history() for item in step.step.mapped], machine)

        # An engine cannot unset what the image sets. The loader takes an empty variable as unset.
        env = dict.fromkeys(filter(globs(LOADER_VARIABLES).matches, self.inspection.image.env), "")
        env |= scenario.env
        env["LD_PRELOAD"] = ":".join(filter(None, (env.get("LD_PRELOAD"), probe.PATH)))
        mounts = self.inspection.mounts
        job = container.Job(
            program,
            env,
            scenario.cwd,
            self.inspection.image.user,
            library,
            self.edits,
            {**_runtime_files(self.analysis.tree, scenario, hosts), **hosts},
            [mount for mount in mounts if os.path.isdir(mount[0])],
            [mount for mount in mounts if not os.path.isdir(mount[0])],
        )
        return observe(container.run(self.engine, self.name, job), used)


def _is_run_by_env(scenario: Scenario, program: str) -> bool:
    node = scenario.tree.file(scenario.absolute(program))
    words = (node.entry.shebang or "").split() if node else []
    return bool(words and split(words[0])[1] == "env" and scenario.tree.file(words[0]))


def _runtime_files(tree: Tree, scenario: Scenario, hosts: Mapping[str, bytes]) -> dict[str, bytes | str]:
    """Return the cache and the links that the runtime's ldconfig would leave."""
    files: dict[str, bytes | str] = {}
    for layer in scenario.tree.layers[len(tree.layers) :]:
        for directory, children in layer.directories.items():
            files |= {
                join(directory, name): entry.link for name, entry in children.items() if entry.kind == SYMLINK
            }
    # The host's libraries lie in a default directory, and win over any that the cache names.
    cache, supplied = scenario.loader.cache, {split(path)[1] for path in hosts}
    entries = [entry for entry in cache.entries if entry.name not in supplied]
    if scenario.cache or len(entries) < len(cache.entries):
        files[CACHE_PATH] = LdCache(entries, cache.little_endian).to_bytes()
    return files
