"""Every public name is documented, and every example in a docstring runs."""

import doctest
import importlib
import inspect
import pkgutil
import shutil
import typing

import pytest
from write_reference import function_of, public_members

import quanvex as qx
from quanvex.workflows.evaluate import EvaluateOptions
from quanvex.workflows.train import TrainOptions

MODULES = [importlib.import_module(found.name) for found in pkgutil.walk_packages(qx.__path__, "quanvex.")]
EXAMPLES = [test for module in MODULES for test in doctest.DocTestFinder().find(module, globs={}) if test.examples]


def public(*modules):
    values = {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}
    return {name: value for name, value in values.items() if inspect.isclass(value) or inspect.isfunction(value)}


@pytest.fixture(scope="module")
def folder(phantoms, study, tmp_path_factory):
    """The folder in which the examples run, with `scans/` and `runs/first`."""
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(phantoms.parent, folder / "scans")
    shutil.copytree(study.path, folder / "runs/first")
    return folder


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example(example, folder, monkeypatch):
    monkeypatch.chdir(folder)
    doctest.DebugRunner(verbose=False).run(example)


def test_every_public_name_has_a_docstring():
    names = public(qx, qx.circuits, qx.nn, qx.papers, qx.plans, qx.recipes, qx.testing)
    assert len(names) > 100
    assert [name for name, value in names.items() if not vars(value).get("__doc__", value.__doc__)] == []
    members = {
        f"{name}.{member_name}": function_of(member)
        for name, value in names.items()
        if inspect.isclass(value)
        for member_name, member in public_members(value).items()
    }
    assert len(members) > 100
    assert [name for name, function in members.items() if not function.__doc__] == []


def test_every_top_level_name_has_an_example_and_every_function_says_what_it_takes_and_gives():
    for name, value in public(qx, qx.testing).items():
        assert ">>>" in value.__doc__ or "See there for an example" in value.__doc__, name
        if inspect.isfunction(value):
            assert "Args:" in value.__doc__, name
            assert "Returns:" in value.__doc__, name


@pytest.mark.parametrize(("function", "options"), [(qx.train, TrainOptions), (qx.evaluate, EvaluateOptions)])
def test_the_overloads_have_the_keywords_of_the_function(function, options):
    hints = typing.get_type_hints(function)
    parameters = inspect.signature(function).parameters.values()
    keywords = {found.name: hints[found.name] for found in parameters if found.kind == found.KEYWORD_ONLY}
    assert keywords == typing.get_type_hints(options) | {"dry_run": bool}
