"""What cannot be decided, the styles of well-known images, and limits."""

import pytest

from imagelint.startup.follow import Missing, follow_scripts, script_interpreter, which

DATABASE = """#!/usr/bin/env bash
set -Eeo pipefail
from_file() {
    local name="$1" pointer="${1}_FILE"
    local value="${2:-}"
    if [ "${!pointer:-}" ]; then value="$(< "${!pointer}")"; fi
    export "$name"="$value"
}
sourced() { [ "${#FUNCNAME[@]}" -ge 2 ] && [ "${FUNCNAME[1]}" = source ]; }
asks_help() { local a; for a; do case "$a" in -'?'|--help) return 0 ;; esac; done; return 1; }
main() {
    if [ "${1:0:1}" = '-' ]; then set -- server "$@"; fi
    if [ "$1" = server ] && ! asks_help "$@"; then
        from_file DB_USER admin
        if [ "$(id -u)" = '0' ]; then exec gosu db "$BASH_SOURCE" "$@"; fi
        if [ ! -s /data/VERSION ]; then
            [ -d /data ] || { echo >&2 "no data"; exit 1; }
            for f in /init.d/*; do case "$f" in *.sh) . "$f" ;; esac; done
        fi
    fi
    exec "$@"
}
if ! sourced; then main "$@"; fi
"""
WEB = """#!/bin/sh
if [ "$1" = server ]; then
    if find /hooks -type f -print -quit 2>/dev/null | read v; then
        find /hooks -type f | sort -V | while read -r f; do
            case "$f" in *.envsh) . "$f";; *.sh) "$f";; esac
        done
    fi
fi
exec "$@"
"""
COMPAT = """#!/bin/bash
if [ -f /compat/libcuda.so.1 ]; then
    host=$(sed -n 's/^NVRM.* \\([0-9.]*\\) .*$/\\1/p' /proc/driver/nvidia/version 2>/dev/null || true)
    if [ "$host" != 580 ]; then
        export LD_LIBRARY_PATH=/compat:$LD_LIBRARY_PATH
        ldconfig
    fi
fi
if [[ $# -eq 0 ]]; then exec /bin/bash; else exec "$@"; fi
"""


@pytest.mark.parametrize("text", [DATABASE, WEB, COMPAT], ids=["database", "web", "compat"])
def test_well_known_styles(site, text):
    site.programs("/usr/bin/server", "/compat/libcuda.so.1")
    found = site.follow(site.write("entry", text), "server", "-v")
    assert (found.missing, found.unfollowed) == ((), ())
    assert (found.programs[-1], found.argv) == ("/usr/bin/server", ("server", "-v"))


def test_what_depends_on_the_host_is_only_possible(site):
    site.programs("/compat/libcuda.so.1")
    entry = site.write("entry", COMPAT)
    found = site.follow(entry, "printenv", LD_LIBRARY_PATH="/lib")
    assert (found.env["LD_LIBRARY_PATH"], found.possible_env["LD_LIBRARY_PATH"]) == ("/lib", "/compat:/lib")
    assert found.origins["LD_LIBRARY_PATH"] == (entry, 5)
    assert found.runs_ldconfig


def test_the_rest_of_a_file_after_an_undecided_return_is_only_possible(site):
    path = site.write("hook", "export A=1\n[ -e /dev/infiniband ] || return\nexport B=2")
    found = follow_scripts(site.tree(), ["/absent", path], {}, "/", bool)
    assert (found.env, found.possible_env, found.unfollowed) == ({"A": "1"}, {"A": "1", "B": "2"}, ())


def test_unknown_values_are_reported_only_when_watched(site):
    entry = site.write("entry", '#!/bin/sh\nexport N=$(nproc)\nLD_X=$(probe):$LD_X\nLD_X=/b:$LD_X\nexec "$@"')
    found = site.follow(entry, "printenv", LD_X="/a")
    assert (found.env["LD_X"], found.unknown) == ("/b:/a", {"N", "LD_X"})
    assert found.unfollowed == ((entry, "line 4: sets LD_X to what is only known at run time"),)


@pytest.mark.parametrize(
    "text",
    [
        "pip install tool; exec tool",
        ". /mounted/env.sh; exec tool",
        'eval "$(setup)"; exec tool',
        "[ -d /mounted ] && PATH=/mounted:$PATH; exec tool",
        "if [ -e /dev/x ]; then exec tool; fi; exec printenv",
        "cat > /usr/bin/tool <<E\nE\nchmod +x /usr/bin/tool; exec tool",
        "pip install tool && tool",
        "cd /mounted; exec ./tool",
        "cat <<E > run\ntrue\nE\nexec sh run",
        "[ -x /mounted/tool ] || exit 1; exec /mounted/tool",
        "exec $(which tool)",
        "if then fi (; exec tool",
    ],
)
def test_doubt_is_not_a_missing_program(site, text):
    found = site.follow("bash", "-c", text)
    assert found.unfollowed and not found.missing


def test_wrappers_and_missing_command(site):
    site.programs("/usr/bin/tini", "/usr/bin/gosu")
    found = site.follow("tini", "-g", "--", "gosu", "app", "stdbuf", "-oL", "tool")
    assert found.programs == ("/usr/bin/tini", "/usr/bin/gosu", "/usr/bin/stdbuf")
    assert found.missing == (Missing("tool", None, "No such file or directory"),)


def test_entrypoint_without_interpreter_line(site):
    entry = site.write("entry", "\ufeff#!/bin/sh\ntrue")
    with pytest.raises(OSError, match="Exec format error"):
        site.run(entry)
    assert site.follow(entry).missing == (Missing(entry, None, "Exec format error"),)


def test_login_shell(site):
    site.image_file("/etc/profile", "export A=1")
    site.image_file("/home/u/.profile", "export A=2$A")
    assert site.follow("bash", "-lc", "printenv", HOME="/home/u").env["A"] == "21"


@pytest.mark.parametrize(
    "argv",
    [
        ("conda", "run", "--no-capture-output", "-n", "ml", "python"),
        ("bash", "-c", "source /c/etc/profile.d/conda.sh && conda activate && conda activate ml && python"),
        ("bash", "-c", 'eval "$(conda shell.bash hook)"; conda activate /c/envs/ml; exec python'),
    ],
)
def test_conda(site, argv):
    site.programs("/c/bin/python", "/c/envs/ml/bin/python", "/c/conda-meta/x", "/c/envs/ml/conda-meta/x")
    site.image_file("/c/condabin/conda", "#!/c/bin/python\n")
    site.image_file("/c/etc/profile.d/conda.sh", "conda() { :; }")
    site.image_file("/c/envs/ml/etc/conda/activate.d/a.sh", "export LD_X=$CONDA_PREFIX/lib")
    found = site.follow(*argv, PATH="/c/condabin:/bin")
    assert (found.env["PATH"], found.env["LD_X"]) == ("/c/envs/ml/bin:/c/condabin:/bin", "/c/envs/ml/lib")
    assert (found.programs[-1], found.unfollowed) == ("/c/envs/ml/bin/python", ())


def test_which_and_interpreters(site):
    site.write("a/tool", "", 0o644)
    tool = site.write("b/tool", "#!/usr/bin/env -S A=1 bash -e\n")
    nested, broken = site.write("nested", f"#!{tool}\n"), site.write("broken", "#! /no/python -u\n")
    tree, cwd = site.tree(), str(site.root)
    assert which(tree, "tool", {"PATH": "a:./b"}, cwd) == tool
    assert which(tree, "tool", {}, cwd) is None
    assert script_interpreter(tree, nested, {}, cwd) == "/usr/bin/bash"
    assert script_interpreter(tree, broken, {}, cwd) == Missing(
        "/no/python", broken, "No such file or directory"
    )
    assert script_interpreter(tree, "/bin/sh", {}, cwd) is None


@pytest.mark.parametrize(
    "text",
    [
        "f() { f; f; }; f",
        ". $0",
        "exec $0",
        "while :; do A=x$A; done",
        "export LD_X=x; for i in " + "1 " * 50 + "; do LD_X=$LD_X$LD_X; done",
        'set -- a; while :; do set -- "$@" "$@"; done',
        "L='1 2 3 4 5 6 7 8 9'; " + "for i in $L; do " * 9 + ":" + "; done" * 9,
        "export LD_X=" + "$(" * 3000 + ")" * 3000,
    ],
    ids=range(8),
)
def test_endless_scripts_end(site, text):
    assert site.follow(site.write("entry", f"#!/bin/bash\n{text}\n")).unfollowed
