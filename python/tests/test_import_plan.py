"""Which of a model's imports a parked process may do for it."""

import pytest

from neso._import_plan import plan

INITIALIZE = "class TritonPythonModel:\n def initialize(self, args):\n  "


@pytest.fixture
def plan_of(tmp_path):
    def write_and_plan(code, **files):
        for name, text in {"model": code, **files}.items():
            path = tmp_path / "1" / f"{name}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return plan(tmp_path / "1" / "model.py")

    return write_and_plan


def modules(made):
    assert not made["hazard"]
    return " ".join(wanted["module"] + "?" * wanted["optional"] for wanted in made["imports"])


@pytest.mark.parametrize(
    ("code", "want"),
    [
        ("import json, numpy, neso, triton_python_backend_utils", ""),
        ("import b, a.x as y, b\nfrom c.d import e", "b a.x c.d"),
        ("import logging\nlog = logging.getLogger('m')\nN = 4\nimport a", "a"),
        ("from pathlib import Path\nHERE = Path(__file__).resolve()\nimport a", "a"),
        ("try:\n import a\nexcept ImportError:\n a = None\nimport b", "a? b"),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n import a\nimport b", "b"),
        ("def later():\n import a\n a.setup()\nimport b", "b"),
        ("import a, os\nos.environ['X'] = '1'\nimport b", "a"),
        ("import a\na.setup()\nimport b", "a"),
        ("import a\nif a.x:\n import b\nimport c", "a"),
        (INITIALIZE + "self.name = args['model_name']\n  import a", "a"),
        ("import a\n" + INITIALIZE + "self.configure()\n  import b", "a"),
    ],
)
def test_imports(plan_of, code, want):
    assert modules(plan_of(code)) == want


def test_own_modules_are_read_and_never_imported(plan_of):
    files = {
        "own/__init__": "import a\nfrom . import first\nfrom .second import x",
        "own/first": "import b, own",
        "own/second": "import c",
        "own/unused": "import d",
    }
    assert modules(plan_of("import own\nimport e", **files)) == "a b c e"


@pytest.mark.parametrize(
    "statement",
    [
        "os.environ['X'] = '1'",
        "os.environ.setdefault('X', '1')",
        "del os.environ['X']",
        "sys.path.insert(0, 'lib')",
        "sys.path += ['lib']",
        "class C: os.chdir('/')",
        "def f(x=os.putenv('X', '1')): pass",
        "if sys.platform: os.environ.update(X='1')",
    ],
)
def test_statements_that_imports_must_follow(plan_of, statement):
    code = f"import os, sys, numpy\n{statement}\n"
    assert "line 2 of model.py" in plan_of(code + "import a")["hazard"]
    assert "line 2 of prelude.py" in plan_of("import prelude, a", prelude=code)["hazard"]


@pytest.mark.parametrize(
    ("code", "files", "hazard"),
    [
        ("import a", {"random": ""}, "random.py has the name"),
        ("import a", {"../torch/__init__": ""}, "torch has the name"),
        ("import tensorflow.keras", {}, "tensorflow does not survive"),
        ("import (", {}, "SyntaxError"),
    ],
)
def test_hazards(plan_of, code, files, hazard):
    assert hazard in plan_of(code, **files)["hazard"]
