"""Test the package as users install it, outside the checkout."""

import ast
import inspect
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import eemrepro
from tests.conftest import ROOT, posix_only

NETWORK_BLOCKER = """
import sys
def reject_network_access(event, _arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError("the network was used")
sys.addaudithook(reject_network_access)
"""

# The distributions whose names differ from their modules' by more than "-" for "_".
DISTRIBUTIONS_BY_MODULE = {
    "markdown_it": "markdown-it-py",
    "sklearn": "scikit-learn",
    "sksurv": "scikit-survival",
}


def find_declared_distributions(extras):
    """Return the names of the dependencies, with those of `extras` and of their nested extras."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = [*project["dependencies"], *(f"eemrepro[{extra}]" for extra in extras)]
    names = set()
    while requirements:
        name, nested_extras = re.match(r"([\w-]+)(?:\[(.*)\])?", requirements.pop()).groups()
        names.add(name)
        if name == "eemrepro":
            for extra in nested_extras.split(","):
                requirements += project["optional-dependencies"][extra]
    return names


def find_imported_distributions(directory):
    paths = list(directory.rglob("*.py"))
    modules = set()
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import):
            modules.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules.add(node.module.partition(".")[0])
    local_modules = {"tests", "benchmarks", *(path.stem for path in directory.glob("*.py"))}
    modules -= sys.stdlib_module_names | local_modules
    return {DISTRIBUTIONS_BY_MODULE.get(name, name.replace("_", "-")) for name in modules}


@pytest.mark.parametrize(
    ("directory", "extras"),
    [("eemrepro", ["dask", "prognosis", "torch"]), ("tests", ["ci"]), ("benchmarks", ["bench"])],
)
def test_imported_packages_are_declared(directory, extras):
    assert not find_imported_distributions(ROOT / directory) - find_declared_distributions(extras)


@pytest.mark.ci
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_without_network(source, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", ROOT], check=True)
        [requirement] = Path().glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", "site", requirement], check=True)
    Path("site/sitecustomize.py").write_text(NETWORK_BLOCKER)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PYTHONWARNINGS": "error"}
    for command_line in (
        "run --dataset sonar",
        "check results/sonar",
        "report results/sonar",
        "sensitivity --repetitions 1 --set datasets=liver",
    ):
        subprocess.run(["site/bin/eemrepro", *command_line.split()], check=True, env=environment)
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    search_path = tmp_path / "site" / "bin", Path(sys.executable).parent, environment["PATH"]
    environment["PATH"] = os.pathsep.join(map(str, search_path))
    subprocess.run(
        ["sh", "-ec", re.search("```sh(.*?)```", readme, re.S)[1]], check=True, env=environment
    )
    assert Path("scored.csv").read_text().partition("\n")[0].endswith('"prediction"')
    assert list(Path("site/eemrepro/nn/__pycache__").glob("*.nbi")), (
        "the installed copy was not used"
    )


@pytest.mark.parametrize("name", sorted(set(eemrepro.__all__) - {"COSTS", "InputError"}))
def test_public_signatures_can_be_inspected(name):
    assert inspect.signature(getattr(eemrepro, name)).parameters


@posix_only
@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_venv_rejects_outdated_python_with_hint():
    Path("old/bin").mkdir(parents=True)
    Path("old/pyvenv.cfg").write_text(f"home = {Path(sys._base_executable).parent}")
    Path("old/sitecustomize.py").write_text("import sys; sys.version_info = (3, 11, 7)")
    Path("old/bin/python").symlink_to(sys.executable)
    command = ["make", "-f", ROOT / "Makefile", "venv", "VENV=old"]
    assert subprocess.run(command, capture_output=True).returncode == 0
    old_environment = os.environ | {"PYTHONPATH": "old"}
    process = subprocess.run(command, capture_output=True, text=True, env=old_environment)
    assert (process.returncode, "rm -r old" in process.stderr) == (2, True)
