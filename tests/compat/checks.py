"""What a release promised, read from its source, and whether today's build keeps it.

Each check takes the release's tree and the build folder, and yields a sentence for each broken promise.
"""

import ast
import contextlib
import os
import re
import socket
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LIMIT = 200
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("COMM_")}
ENVIRONMENT["COMM_SOCKET_IFNAME"] = "lo"
CC = os.environ.get("CC", "cc").split()
CXX = os.environ.get("CXX", "c++").split()
LIBNCCL = "adapters/nccl/libnccl.so.2"


class Broken(Exception):
    """A check cannot go on."""


def run(*command, **options):
    return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=LIMIT, **options)


def output_of(*command):
    result = run(*command)
    if result.returncode != 0:
        raise Broken(f"{' '.join(map(str, command))} failed: {result.stderr}")
    return result.stdout


def find(pattern, tree, *files):
    """Finding nothing is a failure, or a check would pass because a release has moved a file."""
    paths = [path for file in files for path in sorted(tree.glob(file))]
    found = [match for path in paths for match in re.findall(pattern, path.read_text(), re.MULTILINE)]
    if not found:
        raise Broken(f"nothing in {' or '.join(files)} of {tree} matches {pattern}")
    return found


def gone(kind, released, present):
    return [f"{kind} {name} has gone" for name in sorted(set(released) - set(present))]


def libcomm(release, build):
    """Under the name that the release's programs ask the loader for."""
    (major,) = find(r"#define COMM_VERSION_MAJOR (\d+)", release, "include/comm/comm.h")
    return build / f"lib/libcomm.so.{major}"


def exported(library):
    return output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()


def symbols(release, build):
    functions = find(r"^COMM_API [^(]*\b(\w+)\(", release, "include/comm/comm.h")
    yield from gone("the symbol", functions, exported(libcomm(release, build)))
    functions = find(r"^(?:NCCL_FUNCTION\([^,]+, |[A-Z_]+\()(nccl\w+)", release, "adapters/nccl/*.cpp")
    yield from gone("the symbol", functions + [f"p{name}" for name in functions], exported(build / LIBNCCL))


def assertions_of(header):
    """C that compiles after today's headers only if they agree with this released one."""

    def require(condition, complaint):
        return f'_Static_assert({condition}, "{complaint}");'

    text = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    for name, value in re.findall(r"^#define (COMM_\w+) +([-(\d].*)", text, re.MULTILINE):
        if "VERSION" not in name:
            yield require(f"{name} == ({value})", f"{name} has changed")
    for body in re.findall(r"typedef COMM_ENUM\(\w+\) \{(.*?)\}", text, re.DOTALL):
        yield "enum {" + body.replace("COMM_", "RELEASED_COMM_") + "};"
        for name in re.findall(r"COMM_\w+", body):
            yield require(f"(int){name} == (int)RELEASED_{name}", f"{name} has changed")
    for body, name in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", text, re.DOTALL):
        old = f"struct released_{name}"
        yield f"{old} {{{body}}};"
        members = [re.search(r"(?<=\(\*)\w+|\w+(?=(\[\w+\])?$)", line)[0] for line in body.split(";")[:-1]]
        may_grow = members[0] in ("size", "version")
        yield require(f"sizeof({name}) {'>=' if may_grow else '=='} sizeof({old})", f"the size of {name} has changed")
        for member in members:
            types = ", ".join(f"__typeof__((({owner}*)0)->{member})" for owner in (name, old))
            same = f"offsetof({name}, {member}) == offsetof({old}, {member}) && __builtin_types_compatible_p({types})"
            yield require(same, f"{name}.{member} has changed")
    # C lets a declaration be repeated, but only with the same type.
    for declaration, name in re.findall(r"^(COMM_API [^(]*\b(\w+)\([^;]*;)", text, re.MULTILINE):
        yield require(f"sizeof &{name}", "it is declared") + declaration
    yield from re.findall(r"^typedef [^{;]*;", text, re.MULTILINE)


def declarations(release, build):
    headers = ([path.name for path in (tree / "include/comm").iterdir()] for tree in (release, ROOT))
    yield from gone("the header", *headers)
    lines = []
    for header in ("comm/comm.h", "comm/transport.h"):
        lines += [f"#include <{header}>", *assertions_of((release / "include" / header).read_text())]
    result = run(*CC, "-std=c11", "-fsyntax-only", f"-I{ROOT}/include", "-xc", "-", input="\n".join(lines))
    if result.returncode != 0:
        yield from re.findall(r"error: (.*)", result.stderr) or [result.stderr]


def settings(release, build):
    """The settings test holds the library to the table in the docs, so a name in both is still a setting."""
    names = find(r'^\s*\{"(COMM_\w+)"', release, "lib/base/settings.cpp")
    yield from gone("the documented setting", names, find(r"^\| `(COMM_\w+)`", ROOT, "docs/settings.md"))
    for library, variables in [
        (libcomm(release, build), names + find(r'"([A-Z]{3,}[A-Z_]*)"', release, "bootstrap/*.cpp")),
        (build / LIBNCCL, find(r'"(NCCL_[A-Z_]+)"', release, "adapters/nccl/settings.cpp")),
    ]:
        content = library.read_bytes()
        yield from gone("the variable", variables, [name for name in variables if f"{name}\0".encode() in content])


def flags(release, build):
    def refused(tool, *arguments):
        return run(build / "tools" / tool, *arguments).returncode != 0

    brief = ["-b", "8", "-e", "8", "-n", "1"]
    listed = re.findall(r"(?<![\w-])--?\w+", output_of(build / "tools/comm-perf", "--help"))
    for names in find(r'(?:option|flag)\("(-[^"]+)"', release, "tools/perf/options.cpp"):
        for flag in names.split(","):
            # Those that the help hides are nccl-tests' counts of GPUs and threads.
            if flag not in listed and refused("comm-perf", "barrier", flag, "1"):
                yield f"comm-perf {flag} has gone"
    choices = [[name] for name in find(r'^\s*\{(?:\.name = )?"(\w+)",', release, "tools/perf/collectives.cpp")]
    for *names, kind in find(r'\{"(\w+)", "(\w+)", COMM_\w+(,|\})', release, "tools/perf/types.hpp"):
        flag = ["-d"] if kind == "," else ["-d", "int32", "-o"]  # a type has more members than an operation
        choices += [["allreduce", *flag, name] for name in set(names)]
    for choice in choices + [["allreduce", "--memory", kind] for kind in ("host", "pool")]:
        if refused("comm-perf", *brief, *choice):
            yield f"comm-perf {' '.join(choice)} has gone"

    # These two read their arguments in order, and stop at --help.
    for flag in set(find(r'(?:word == |starts_with\()"(-[-\w]+)"', release, "tools/doctor/main.cpp")):
        if refused("comm-doctor", flag, "--help") and refused("comm-doctor", flag, "1", "--help"):
            yield f"comm-doctor {flag} has gone"
    for word in find(r'(?:Failure\{(?:\.name = )?|argument == )"([-\w]+)"', release, "tools/failures/main.cpp"):
        if refused("comm-failures", word, "--help"):
            yield f"comm-failures {word} has gone"


def output_fields(release, build):
    perf = [build / "tools/comm-perf", "allreduce", "-np", "2", "-b", "8", "-e", "8", "-n", "1", "--percentiles"]
    # Only a run on a GPU prints these, so for them the source must do.
    of_gpus = {"against", "gpu", "tiers", "nccl_us"} & set(find(r'"(\w+)"', ROOT, "tools/perf/*.cpp"))
    keys = find(r'(?:\{|\[|\\)"(\w+)\\?"[],:]', release, "tools/perf/report_json.cpp")
    yield from gone("comm-perf's JSON key", keys, [*re.findall(r'"(\w+)":', output_of(*perf, "--json")), *of_gpus])

    columns = "".join(find(r'"((?:\w+)?(?:,\w+){2,})', release, "tools/perf/report_csv.cpp"))
    if not f"{output_of(*perf, '--csv').splitlines()[0]},".startswith(f"{columns},"):
        yield f"comm-perf's CSV no longer begins with {columns}"

    # Scripts that were written for nccl-tests read the table by position.
    (lead,) = find(r'lead\(("size".*?)\)', release, "tools/perf/report_table.cpp")
    (figures,) = find(r"names = group\((.*?)\)", release, "tools/perf/report_table.cpp")
    heading = " ".join(re.findall(r"[#\w]+", lead + figures + figures))
    if heading not in " ".join(output_of(*perf).split()):
        yield f"comm-perf's table no longer has the columns {heading}"

    (heading,) = find(r'\\n", ("failure", .*)\);', release, "tools/failures/main.cpp")
    heading = " ".join(re.findall(r"\w+", heading))
    # Its status says whether it kept its time limits, which is not the question here.
    if heading not in " ".join(run(build / "tools/comm-failures", "2", "abort").stdout.split()):
        yield f"comm-failures' table no longer has the columns {heading}"


def python_interface(tree):
    """The package's public names, with each parameter's position and default. Importing it would need PyTorch."""
    names = find(r'^\w+ = "libcomm:\w+"', tree, "pyproject.toml")
    (package,) = tree.glob("adapters/*/libcomm/__init__.py")
    for node in ast.parse(package.read_text()).body:
        if isinstance(node, ast.AnnAssign):
            names.append(node.target.id)
        elif isinstance(node, ast.Assign) and node.targets[0].id == "__all__":
            names += [f"__all__[{name}]" for name in ast.literal_eval(node.value)]
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            given = node.args
            defaults = [*zip(reversed(given.args), reversed(given.defaults), strict=False)]
            defaults += zip(given.kwonlyargs, given.kw_defaults, strict=True)
            parameters = [f"{parameter.arg} at {place}" for place, parameter in enumerate(given.args)]
            parameters += [f"{parameter.arg}={ast.unparse(value)}" for parameter, value in defaults if value]
            parameters += ["*"] if given.vararg else []
            names += [node.name, *(f"{node.name}({parameter})" for parameter in parameters)]
    return names


def python_names(release, build):
    yield from gone("Python's", python_interface(release), python_interface(ROOT))


def compiled(release, build, source):
    """Against the release's headers, and linked to today's library."""
    program = release / source.stem
    library = libcomm(release, build)
    compiler = [*CXX, "-std=c++20", "-pthread"] if source.suffix == ".cpp" else CC
    output_of(*compiler, f"-I{release}/include", source, "-o", program, library, f"-Wl,-rpath,{library.parent}")
    return program


def job(command, size, transport, expected):
    """Starts ranks on loopback. `expected` is a pattern for each one's output."""
    with socket.socket() as reserved, contextlib.ExitStack() as cleanup:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        shared = {"WORLD_SIZE": str(size), "COMM_ROOT": f"127.0.0.1:{reserved.getsockname()[1]}"}
        shared |= {"COMM_TRANSPORTS": str(transport), "COMM_TIMEOUT": "60s"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        ranks = []
        for rank in range(size):
            ranks.append(subprocess.Popen(command, env=ENVIRONMENT | shared | {"RANK": str(rank)}, **pipes))
            cleanup.callback(ranks[-1].kill)
        for rank, process in enumerate(ranks):
            output = process.communicate(timeout=LIMIT)[0]
            if rank in expected and (process.returncode != 0 or not re.search(expected[rank], output)):
                name = command[0].name
                yield f"{name} on {transport} ended with {process.returncode} on rank {rank}, and printed {output!r}"


SUMS = {rank: f"rank {rank} of 3: the sum is 6\n" for rank in range(3)}


def c_examples(release, build):
    allreduce = compiled(release, build, release / "examples/allreduce.c")
    survive = compiled(release, build, release / "examples/survive.c")
    # Of 20 steps, 9 or 10 sum 1 + 2 + 3, and the rest 1 + 2.
    totals = dict.fromkeys(range(2), r"finished with a total of (87|90)\n")
    for transport in ("shm", "tcp"):
        yield from job([allreduce], 3, transport, SUMS)
        yield from job([survive, "2"], 3, transport, totals)


def plugin(release, build):
    library = release / "unix_plugin.so"
    output_of(*CC, "-shared", "-fPIC", f"-I{release}/include", release / "examples/unix_plugin.c", "-o", library)
    yield from job([compiled(release, build, release / "examples/allreduce.c")], 3, library, SUMS)


def cpp_header(release, build):
    program = compiled(release, build, ROOT / "tests/compat/program.cpp")
    for transport in ("shm", "tcp"):
        yield from job([program], 2, transport, dict.fromkeys(range(2), f"sum 3, first 1, by {transport}: well\n"))


CHECKS = {
    symbols: "no exported symbol has gone",
    declarations: "constants, enumerators, structures and prototypes are unchanged",
    settings: "no setting has gone",
    flags: "no tool's flag has gone",
    output_fields: "no field of a tool's output has gone",
    python_names: "no Python name has gone",
    c_examples: "its C examples run",
    plugin: "its plug-in carries data",
    cpp_header: "a program over its C++ header runs",
}
