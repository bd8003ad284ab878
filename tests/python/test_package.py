"""The installed package: what it imports, links and declares."""

import ast
import builtins
import re
import signal
import subprocess
from pathlib import Path

import libcomm
import pytest
from jobs import output_of, python

PACKAGE = Path(libcomm.__file__).parent


def test_arrays_need_neither_torch_nor_numpy():
    program = """
        import sys, libcomm
        libcomm.Communicator().allreduce(bytearray(1))
        print({"torch", "numpy"} & set(sys.modules))
    """
    assert output_of(program) == "set()"


def test_importing_every_name_hides_no_builtin():
    assert not set(libcomm.__all__) & set(dir(builtins))


def test_another_torch_is_refused_with_the_cure_and_only_by_the_backend(tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("__version__ = '2.3.4+cpu'; dtype = device = Tensor = int")
    (tmp_path / "torch/distributed.py").write_text("is_available = lambda: False")
    result = python(f"""
        import sys; sys.path.insert(0, {str(tmp_path)!r})
        import torch, libcomm
        print(libcomm.Communicator().size)
        libcomm.empty(1)
    """)
    assert result.stdout == "1\n"
    assert re.search(r"ImportError: .*built against torch \S+, but this is torch 2\.3\.4.*pip install", result.stderr)


@pytest.mark.parametrize(
    ("pattern", "libraries"),
    [("libcomm.so.*", []), ("_core.*.so", ["comm"]), ("_C.*.so", ["comm", "c10", "torch_cpu", "torch_python"])],
)
def test_it_needs_no_library_but_its_own_and_the_system_s(pattern, libraries):
    (file,) = PACKAGE.glob(pattern)
    needed = re.findall(r"NEEDED.*\[lib([^.]+)", subprocess.check_output(["readelf", "--dynamic", file], text=True))
    assert set(needed) - {"stdc++", "gcc_s", "m", "c", "dl", "pthread"} == set(libraries)


def test_comm_run_becomes_the_program_with_no_trace_of_python():
    script = "printenv COMM_TORCH_DEFAULT; grep -c libcomm-preload /proc/$$/maps; kill -PIPE $$"
    result = subprocess.run([PACKAGE.parent / "bin/comm-run", "sh", "-c", script], capture_output=True, text=True)
    assert result.returncode == -signal.SIGPIPE, result.stderr
    assert re.fullmatch(r"1\n[1-9]\n", result.stdout)


def test_the_stubs_have_every_call_and_query():
    classes = [node for node in ast.parse((PACKAGE / "_core.pyi").read_text()).body if isinstance(node, ast.ClassDef)]
    (member,) = [node for node in classes if node.name == "Member"]
    declared = {node.name for node in member.body if isinstance(node, ast.FunctionDef)}
    assert declared >= {name for name in vars(libcomm._core.Member) if not name.startswith("_")} > {"allreduce"}
    assert (PACKAGE / "py.typed").exists()


def test_the_stubs_allow_none_only_where_it_is_taken():
    (line,) = [line for line in (PACKAGE / "_core.pyi").read_text().splitlines() if "def reduce(" in line]
    assert re.findall(r"(\w+): \S+ \| None", line) == ["recv", "weight", "stream"]
