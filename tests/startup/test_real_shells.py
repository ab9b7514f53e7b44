"""Predictions, judged by bash and dash."""

import venv

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from imagelint.startup.follow import Missing

POSIX = [
    "B=/b; C=/c; export A=$B:/x$C/y:$B; D=/a${B:+:$B}${U:+:${U}}:$C/x$B; export D",
    """export A="${U:-"x  y"}" B='$q "z"' C=a\\ b D="\\$x\\y" E=${U-'a b'} F="${U:=v}$U" G="${U:+'q'}" """,
    "set -a; A=1; set +a; B=2; export C=3; unset C; export D; D=4; set -eu -o allexport; E=5",
    'P=/a/b/c.tar.gz; export A=${P%.*} B=${P%%.*} C=${P#*/} D=${P##*/} E=${#P} F=${P#"/a"}',
    'for f in parts/*.sh; do [ -r "$f" ] && . "./$f"; done',
    'export A="$(dirname "$0")" B=$(cd "$(dirname -- "$0")/parts" >/dev/null && pwd) C=`basename $0`',
    'add() { case ":$A:" in *":$1:"*) return;; esac; export A="$1${A:+:$A}"; }; add /a; add /b; add /a',
    'if [ -z "$U" -a ! -d parts/1.sh ]; then export A=1; elif true; then export A=2; else export A=3; fi',
    'if [ "x$U" != x ]; then export A=1; elif [ \\( a = b \\) -o 1 -lt 2 ]; then export A=2; fi',
    "f() { local A=in; export B=$A; }; export A=out; f; (export C=1); echo | export D=1",
    'set -- -x 1 "$@"; while [ "${1#-}" != "$1" ]; do export A=$2; shift 2; done',
    'L="a b  c"; for x in $L; do [ $x = b ] && continue; export A=$A$x; done',
    "IFS=:; L=1:2; for x in $L; do export B=$x; break; done",
    "cat >/dev/null <<EOF\nexport A=1\nEOF\nexport B=1 \\\n  C=2 # export D=3\ncd parts",
    'eval "export A=1"; N=B; export "$N"=2; export "C=3 4"; f() { export E=$D; }; D=5 f',
    'A=1 exec env -u B C=2 nohup nice -n 1 timeout 9 "$@"',
    '"$@"; exit',
    "false && export A=1 || export B=2; ! false && { export C=3; }",
    "for x do export A=$x; done; command -v env >/dev/null 2>&1 && export D=4",
]
BASH = [
    "A=/a; A+=:/b; declare -x A B=1; export -n B; export C=${A//a/z} D=${A:1:3}; N=A; export E=${!N}",
    'source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/parts/1.sh"',
    '[[ $- != *i* && ( -n $U || "a b" == a* ) ]] && export A=1; [ a == a ] && export B=2',
    'shopt -s extglob\ndeclare -a P=( "$PWD/parts"/*@(.txt|.sh) )\n'
    'for f in "${P[@]}"; do case $f in *.sh) . "$f";; esac; done',
    'P=(a "b c"\n # note\n d); P+=(e); export A="${P[*]}" B=${#P[@]} C=${P[1]}',
    "i=0; while [ $i -lt 3 ]; do ((i++)); done; for ((j=0; j<2; j++)); do :; done; export A=1",
    "function f { export D=${FUNCNAME[0]}; }; f",
]


@pytest.mark.parametrize(
    ("shell", "body"), [("dash", body) for body in POSIX] + [("bash", body) for body in POSIX + BASH]
)
def test_script(site, shell, body):
    site.write("parts/1.sh", "export A=1$A\nreturn\nexport A=never\n")
    site.write("parts/2.sh", "export A=2$A")
    site.write("parts/3.txt", "export A=text")
    site.agree(site.write("entry", f'#!/usr/bin/env {shell}\n{body}\nexec "$@"\n'))


@pytest.mark.parametrize(
    "argv",
    [
        ("sh", "-c", "export A=1; cd sub && B=2 printenv -0"),
        ("bash", "-eo", "pipefail", "-c", 'export A=$0; exec "$@"', "zero"),
        ("bash", "sub/plain"),
        ("env", "-S", "A=1 B='x y' sh", "sub/plain"),
        ("env", "-i", "A=1", "sub/plain"),
    ],
)
def test_command_line(site, argv):
    site.write("sub/plain", 'export PLAIN=1\nexec "$@"')
    hook = site.write("hook", 'export HOOK=x$HOOK\n[ -z "$PS1" ] && return\nexport INTERACTIVE=1')
    site.agree(*argv, BASH_ENV=hook)


@pytest.mark.parametrize("python", ["import sys\nif x:\n    sys.exit(main())\n", "x = {'a': (\n"])
def test_launcher_that_goes_on_in_python(site, python):
    site.agree(site.write("entry", f"#!/bin/sh\n'''exec' env A=1 \"$@\"\n' '''\n{python}"))


def test_crlf_that_breaks_the_syntax_is_named(site):
    script = site.write("entry", "if true; then\r\n  export A=1\r\nfi\r\n")
    assert b"syntax error" in site.run("bash", script).stderr
    assert "Windows line ends" in site.follow("bash", script).unfollowed[0][1]


def test_venv(site):
    venv.create(site.root / "venv", symlinks=True)
    found = site.agree(site.write("entry", '#!/bin/bash\n. venv/bin/activate\nunset PS1\nexec "$@"'))
    assert found.env["PATH"].startswith(f"{site.root}/venv/bin:")


def test_sourced_crlf_file_leaves_carriage_returns(site):
    site.write("vars", "export A=/lib\r\nB=$A\r\nexport C=$B:/x\r\n")
    assert site.agree(site.write("entry", '#!/bin/sh\n. ./vars\nexec "$@"')).env["A"] == "/lib\r"


@pytest.mark.parametrize(
    ("text", "name", "reason"),
    [
        ("#!/bin/sh\r\ntrue\r\n", "/bin/sh\r", "No such file or directory"),
        ("#!/usr/bin/env bash\r\ntrue\r\n", "bash\r", "No such file or directory"),
        ("#!/bin/sh\nexec printenv\r\n", "printenv\r", "No such file or directory"),
        ("#!/bin/sh\nmkdir -p x\nexec nowhere", "nowhere", "No such file or directory"),
        ("#!/bin/sh\nexec ./data", "./data", "Permission denied"),
    ],
)
def test_cannot_run(site, text, name, reason):
    site.write("data", "", 0o644)
    entry = site.write("entry", text)
    assert site.run("env", entry).returncode in (126, 127)
    assert site.follow(entry).missing == (Missing(name, entry, reason),)


NAMES = st.sampled_from("ABC")
LITERALS = st.sampled_from(["", "/a", ":", "/b/c", ".x"])
VALUES = st.recursive(
    LITERALS | NAMES.map("${}".format) | NAMES.map("${{{}}}".format),
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("${{{}{}{}}}".format, NAMES, st.sampled_from([":-", "-", ":+", "+"]), inner)
    ),
    max_leaves=5,
)
WORDS = VALUES | VALUES.map('"{}"'.format) | st.just("'$A b'")
TESTS = st.builds('[ {} "{}" ]'.format, st.sampled_from(["-z", "-n", "! -z", '"$A" =', "/a !="]), VALUES)
SIMPLE = st.builds("{}{}={}".format, st.sampled_from(["", "export "]), NAMES, WORDS) | st.builds(
    "{} {}".format, st.sampled_from(["export", "unset"]), NAMES
)


def scripts(tests):
    return st.lists(
        st.recursive(
            SIMPLE,
            lambda inner: (
                st.builds("if {}; then {}; else {}; fi".format, tests, inner, inner)
                | st.builds("{} {} {{ {}; }}".format, tests, st.sampled_from(["&&", "||"]), inner)
                | st.builds("for C in /p /q; do {}; done".format, inner)
                | st.builds('case "{}" in /a*) {};; *) {};; esac'.format, VALUES, inner, inner)
                | st.builds("f() {{ {} && return; {}; }}; f".format, tests, SIMPLE)
            ),
            max_leaves=4,
        ),
        min_size=2,
        max_size=6,
    ).map("\n".join)


SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@settings(SEEDED, max_examples=150)
@given(body=scripts(TESTS), shell=st.sampled_from(["bash", "dash"]))
def test_random_scripts(site, body, shell):
    site.agree(site.write("entry", f'#!/bin/{shell}\n{body}\nexec "$@"'), A="/start")


@settings(SEEDED, max_examples=60)
@given(body=scripts(TESTS | st.just("[ -e mounted ]")))
def test_a_missing_program_is_missing_on_every_host(site, body):
    entry = site.write("entry", f'#!/bin/sh\n{body}\n[ -n "$B" ] && exec nowhere\nexec printenv')
    found = site.follow(entry)
    outcomes = {site.run(entry).returncode}
    site.write("mounted", "")
    outcomes.add(site.run(entry).returncode)
    (site.root / "mounted").unlink()
    if not found.unfollowed:
        assert outcomes == {127 if found.missing else 0}


SYNTAX = (
    "if then elif else fi for in do done while case esac ;; ; & && || | ( ) { } [ ] [[ ]] \" ' ` $( ${ $(( "
    "\\ \n \r A= A=( $A $@ # % / : * ! < > << f() f . exec env export local set shift cd eval -c -- - sh é \0"
)
FRAGMENTS = SYNTAX.split(" ")


@settings(SEEDED, max_examples=300)
@given(parts=st.lists(st.sampled_from(FRAGMENTS + [" "] * 30), max_size=25))
def test_any_text_gives_an_answer(site, parts):
    assert site.follow(site.write("entry", "#!/bin/bash\n" + "".join(parts))).programs[0] == "/bin/bash"
