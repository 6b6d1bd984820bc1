import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

SCRIPT_TEMPLATE = """
import logging, numba, numpy
logging.basicConfig(level=logging.INFO)
{setup}
from eemrepro.simd.jit import compile_helper, compile_kernel

@compile_helper
def get_first(values):
    return values[:1][0]

@compile_kernel
def double_first(values):
    return 2 * get_first(values)

assert double_first(numpy.array([21])) == 42
assert double_first(numpy.array([0.25])) == 0.5
"""


def run_script(setup="", **environment):
    """Call a kernel with two signatures in a new process. Return True if it had to compile."""
    script, source = Path("script.py"), SCRIPT_TEMPLATE.format(setup=setup)
    # Rewriting the script would invalidate Numba's cache.
    if not script.exists() or script.read_text() != source:
        script.write_text(source)
    environment = os.environ | {"NUMBA_CACHE_DIR": "cache"} | environment
    process = subprocess.run(
        [sys.executable, script], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("Compiling") <= 1
    return "Compiling" in process.stderr


def find_cache_files(pattern):
    files = sorted(Path("cache").rglob(pattern))
    assert files
    return files


def test_a_corrupt_cache_is_recompiled_and_rewritten():
    assert run_script()
    for pattern, truncated_size in ("*.nbi", 0), ("*.nbc", 100):
        for file in find_cache_files(pattern):
            file.write_bytes(file.read_bytes()[:truncated_size])
        assert run_script()
    assert not run_script()

    first_file, second_file = find_cache_files("*.nbc")
    second_file.write_bytes(first_file.read_bytes())
    assert run_script()


def test_a_failed_write_to_the_cache_is_ignored():
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run_script(limit_file_size)
    assert not list(Path("cache").rglob("*.nbc"))


def test_each_cpu_has_a_separate_cache_index():
    run_script()
    run_script(NUMBA_CPU_NAME="generic")
    assert len(find_cache_files("*.nbi")) == 2


@pytest.mark.parametrize(
    "private_attribute",
    [
        "caching.FunctionCache",
        "caching.Cache._load_overload",
        "codegen.JITCodeLibrary",
        "cpu._options_mixin._nrt",
    ],
)
def test_a_kernel_runs_without_a_private_numba_attribute(private_attribute):
    # Numba's modules import the attribute before it is deleted.
    assert run_script(f"import numba.core.ccallback; del numba.core.{private_attribute}")


def test_importing_eemrepro_does_not_affect_other_numba_code():
    code = """
import logging, numba
logging.basicConfig()
logging.getLogger("eemrepro").setLevel(logging.INFO)
from eemrepro import EEMClassifier

@numba.experimental.jitclass([("count", numba.int64)])
class Counter:
    def __init__(self):
        self.count = max(1, 2, 3) + min(1, 2) * 2

assert Counter().count == 5
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_compilation_is_logged_on_a_terminal_without_logging_configuration(is_terminal):
    code = f"""
import sys
from eemrepro.simd import jit
sys.stderr.isatty = lambda: {is_terminal}
jit.compile_kernel(lambda: 1)()
"""
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert ("Compiling the kernels" in process.stderr) == is_terminal
