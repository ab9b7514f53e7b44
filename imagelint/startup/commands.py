"""What single commands do to a shell."""

from __future__ import annotations

import glob
import posixpath
import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from imagelint.startup.conditions import evaluate
from imagelint.startup.programs import CONDAS, absolute, basename, candidates, which
from imagelint.startup.state import (
    ARGUMENTS,
    DOUBTFUL,
    OPAQUE,
    STALE,
    UNKNOWN,
    UNSET,
    State,
    Status,
    Variable,
    Word,
)

if TYPE_CHECKING:
    from imagelint.startup.shell import Shell

DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")
CONDA_HOOKS = tuple(f"/etc/profile.d/{name}.sh" for name in CONDAS)  # `activate` stands in for these
_QUIET = re.compile(r":|true|shopt|trap|umask|ulimit|hash|alias|unalias|complete")
_OTHER_BUILTINS = re.compile(r"wait|kill|jobs|times|bind|disown|enable|history|type|echo|printf|pwd")
# These cannot put a program where there was none.
_HARMLESS = re.compile(
    r"awk|basename|cat|chgrp|chown|cut|date|dirname|env|find|getent|grep|head|hostname|id|ldconfig|ls|mkdir"
    r"|nproc|nvidia-smi|readlink|realpath|rm|seq|sleep|sort|stat|tail|touch|tr|uname|wc|which|whoami"
)
# What these print for `eval` changes nothing that matters here.
_HARMLESS_EVAL = re.compile(r"\b(dircolors|lesspipe|locale-check|ssh-agent|shell[. ](\w+\W+)?hook)\b")


def run(
    shell: Shell, argv: Sequence[Word], written: Sequence[str], last: bool, functions: bool = True
) -> Status:
    state, (name, doubt), arguments = shell.state, argv[0], argv[1:]
    texts = [word.text for word in arguments]
    if doubt:
        name = ""
    if basename(name) in CONDAS and texts[:1] == ["activate"]:
        return activate(shell, name, next((word for word in arguments[1:] if word.text[:1] != "-"), None))
    if functions and name in shell.functions:
        return shell.call(name, arguments, last)
    match name:
        case "exec":
            while arguments and arguments[0].text.startswith("-"):
                arguments = arguments[2 if arguments[0].text == "-a" else 1 :]
            if arguments:
                raise state.jump("exit", True, arguments)
        case "exit" | "return" | "break" | "continue":
            given = None if not texts or arguments[0].doubt else texts[0] == "0"
            raise state.jump(
                name, True if name in ("break", "continue") else given if texts else shell.status
            )
        case "command" | "type" | "which" if name != "command" or texts[:1] in (["-v"], ["-V"]):
            path = which(state.tree, texts[-1], state.environment(), state.cwd) if texts else None
            shell.write(Word(f"{path}\n", arguments[-1].doubt) if path and name != "type" else OPAQUE)
            return (
                True if texts and not arguments[-1].doubt and (path or texts[-1] in shell.functions) else None
            )
        case "command" | "builtin" | "time" if arguments:
            return run(shell, arguments[texts[0] == "-p" :] or [OPAQUE], written, last, name == "time")
        case "source" if shell.dialect == "dash":
            return False
        case "." | "source" if arguments:
            return _source(shell, arguments, last)
        case "eval":
            if not any(word.doubt for word in arguments):
                return shell.run_text(shell.inline(" ".join(texts)), last)
            if not _HARMLESS_EVAL.search(" ".join(written)):
                state.lose_track("evaluates text that is only known at run time")
                return None
        case "[" | "test":
            return evaluate(state, arguments[:-1] if name == "[" else arguments)
        case "false":
            return False
        case "set":
            _set(shell, list(arguments))
        case "shift":
            items = state.items(ARGUMENTS)
            count = int(texts[0][:9]) if texts and texts[0].isdecimal() else 1
            if any(word.doubt for word in (*arguments, *items[:count])):
                items = [OPAQUE] * (count + 1 if count < 100 else 1)
            state.variables[ARGUMENTS] = Variable(tuple(items[count:] if count <= len(items) else items))
            return count <= len(items)
        case "unset":
            for word in arguments:
                if "-f" in texts:
                    shell.functions.pop(word.text, None)
                elif word.text.isidentifier() and not word.doubt:
                    state.variables[word.text] = UNSET
        case "read" | "getopts" | "mapfile" | "readarray":
            for text in filter(str.isidentifier, [*texts, "REPLY", "OPTARG", "OPTIND"]):
                state.set(text, OPAQUE)
            return None
        case "printf" if texts[:1] == ["-v"] and texts[1:]:
            state.set(texts[1], OPAQUE)
        case "cd" | "pushd" | "popd":
            target = (
                OPAQUE if name == "popd" or texts == ["-"] else (arguments or [shell.expand.one("~")])[-1]
            )
            return change_directory(state, target, physical="-P" in texts)
        case _ if not _QUIET.fullmatch(name):
            return _external(
                shell, name, argv, last or (list(argv) == shell.arguments and written == ['"$@"'])
            )
    return True


def _external(shell: Shell, name: str, argv: Sequence[Word], final: bool) -> Status:
    state, program = shell.state, basename(name)
    output = _output(shell, program, argv[1:])
    shell.write(output)
    if _OTHER_BUILTINS.fullmatch(name):
        return True if name in ("echo", "printf", "pwd") else None
    if final:
        raise state.jump("exit", True, argv)
    if "/" in name and not state.get("PWD").doubt:
        state.helpers[absolute(name, state.cwd)] = state.environment()
    texts = [basename(word.text) for word in argv[name == "sudo" :]]
    if texts[:1] == ["ldconfig"] and not {"-p", "--print-cache", "-N", "-n", "-V", "--version"} & set(texts):
        state.runs_ldconfig = True
    if name in ("module", "ml", "spack") and {"load", "add", "activate"} & set(texts):
        state.lose_track("loads environment modules")
    state.excused |= not _HARMLESS.fullmatch(program)
    return None if output.doubt else True


def _output(shell: Shell, name: str, arguments: Sequence[Word]) -> Word:
    state = shell.state
    options = [word.text for word in arguments if word.text.startswith("-")]
    operands = [word.text for word in arguments if not word.text.startswith("-")]
    doubt = max((word.doubt for word in arguments), default=0)
    text = None
    if name == "echo" and not options and "\\" not in "".join(operands):
        text = " ".join(operands)
    elif name == "pwd":
        text, doubt = (
            state.tree.directory(state.cwd) if options == ["-P"] else state.cwd,
            state.get("PWD").doubt,
        )
    elif name == "uname" and options in ([], ["-s"]):
        text = "Linux"
    elif len(operands) == 1 and name in ("dirname", "basename"):
        directory, file = posixpath.split(operands[0].rstrip("/") or operands[0])
        text = (directory or ".") if name == "dirname" else file
    elif len(operands) == 1 and (name == "realpath" or (name == "readlink" and {"-f", "-e"} & set(options))):
        node = state.tree.resolve(absolute(operands[0], state.cwd))
        text = node.path if node else None
    return OPAQUE if text is None else Word(f"{text}\n", doubt)


def _source(shell: Shell, arguments: Sequence[Word], last: bool) -> Status:
    state, (name, doubt) = shell.state, arguments[0]
    if doubt > DOUBTFUL:
        state.lose_track("reads a script whose name is only known at run time")
        return None
    path = next(filter(state.tree.file, candidates(name, state.environment(), state.cwd)), name)
    read = partial(shell.source, name if "/" in name else path, arguments[1:], last)
    return state.choose(None if doubt else True, read, lambda: None)


def _set(shell: Shell, arguments: list[Word]) -> None:
    replace = False
    while arguments and arguments[0].text[:1] in ("-", "+") and not replace:
        option = arguments.pop(0).text
        replace = option == "--"
        long = arguments.pop(0).text if "o" in option and arguments else ""
        if "a" in option or long == "allexport":
            shell.export_all = option[0] == "-"
    if replace or arguments:
        shell.state.variables[ARGUMENTS] = Variable(tuple(arguments))


def change_directory(state: State, target: Word, physical: bool = False) -> Status:
    path = absolute(target.text, state.cwd)
    path = (state.tree.directory(path) if physical else None) or posixpath.normpath(path)
    doubt = max(target.doubt, 0 if target.text.startswith("/") else state.get("PWD").doubt)
    state.set("PWD", Word(path, doubt))
    if not doubt and state.tree.directory(path):
        return True
    state.excused = True  # the host may mount it
    return None


def declare(shell: Shell, command: str, words: Sequence[str]) -> Status:
    state = shell.state
    flags = "".join(word[1:] for word in words if word.startswith("-"))
    if set(flags) & set("fFp"):
        return None
    local = command in ("local", "declare", "typeset") and "g" not in flags and shell.shadowed
    export = "x" in flags or (command == "export" and "n" not in flags)
    for word in words:
        plain = re.match(r"(\w+)\+?=", word)
        for text, doubt in [Word(word)] if plain else shell.expand.fields([word]):
            name, equals, value = text.partition("=")
            name = name.removesuffix("+")
            if not name.isidentifier():
                if doubt and export:
                    state.lose_track("exports variables that are only known at run time")
                continue
            old = state.get(name)
            if local:
                shell.shadowed[-1].setdefault(name, old)
            if plain:
                shell.assign(word, export)
            elif equals:
                state.set(name, Word(value, doubt), export)
            elif local:
                state.variables[name] = Variable(exported=export)
            elif export or command == "export":
                state.variables[name] = old._replace(exported=export)
            if command != "export" and set(flags) & set("Ailnu"):
                state.set(name, OPAQUE)
    return True


def activate(shell: Shell, conda: str, environment: Word | None) -> Status:
    """Do what `conda activate` does to PATH, and read the environment's own scripts."""
    state = shell.state
    name, doubt = environment or Word("base")
    env = state.environment()
    program = which(state.tree, conda, env, state.cwd) or env.get("CONDA_EXE")
    node = state.tree.resolve(absolute(program, state.cwd)) if program else None
    roots = [
        shell.conda_root,
        env.get("MAMBA_ROOT_PREFIX"),
        node and node.path.rsplit("/", 2)[0],
        "/opt/conda",
    ]
    prefixes = [root if name == "base" else f"{root}/envs/{name}" for root in roots if root]
    prefixes += [
        f"{top}/{name}" for top in (env.get("CONDA_ENVS_PATH"), shell.expand.one("~/.conda/envs").text) if top
    ]
    found = (absolute(path, state.cwd) for path in ([name] if "/" in name else prefixes))
    prefix = next((path for path in found if state.tree.directory(f"{path}/conda-meta")), None)
    if prefix is None or doubt == UNKNOWN:
        state.lose_track("activates a conda environment that was not found")
        return None
    path, previous = state.get("PATH"), f"{env.get('CONDA_PREFIX')}/bin"
    entries = path.text.split(":")
    if previous in entries:
        entries[entries.index(previous)] = f"{prefix}/bin"
    else:
        entries.insert(0, f"{prefix}/bin")
    state.set("PATH", Word(":".join(entries), min(max(doubt, path.doubt), STALE)), export=True)
    state.set("CONDA_PREFIX", Word(prefix, doubt), export=True)
    state.set("CONDA_DEFAULT_ENV", Word(name, doubt), export=True)
    for script in shell.expand.glob(f"{glob.escape(prefix)}/etc/conda/activate.d/*.sh"):
        shell.source(script)
    return True
