"""The package has no import cycle, its functions are named with a verb and a noun, and its public API is documented."""

import ast
import doctest
import graphlib
import importlib
import inspect
import re
from functools import cached_property
from importlib.util import resolve_name

import pytest
from support.environment import PROJECT_DIRECTORY

import interlingual_grounding as ig

PACKAGE_DIRECTORY = PROJECT_DIRECTORY / "interlingual_grounding"
MIN_VERB_NOUN_FRACTION = 0.9
# The first words that a function's name may have. `from`, `to` and `as` are Python's convention for conversions.
VERBS = """
accelerate accumulate activate add adjust admit advance aggregate align allocate analyze anchor annotate announce append
apply are as assert assign attach average begin bind block bootstrap broadcast build cache calculate call can capture
cast center check choose classify clean clear clip clone close cluster collect combine commit compare compile complete
compose compress compute concatenate condition configure connect contains convert copy correct corrupt count create crop
cut decode decompose decompress deduplicate defer define delete dequantize derive describe deserialize detach detect
disable disambiguate discard distill distribute divide download draw drop dump edit embed emit enable encode end ensure
enumerate escape estimate evaluate exchange exclude execute expand explain export extend extract fail fetch fill filter
find finish fit flatten flush fold format freeze from fuse gather generate get group guess handle has hash have hide
import index infer initialize inject insert inspect install interrupt invert is iter iterate join keep kill label lacks
lemmatize limit link list load locate lock log make map mark mask match matches materialize measure merge migrate mix
mock modify move multiply needs normalize open override pack pad parse partition patch permute pick plan plot pool
prealign precompute predict prefetch prepare preprocess print process project promote propagate prune publish push put
quantize query raise rank read rebuild receive record reduce refine register reject release reload remove rename render
reorder repeat replace report request require rerank rescale reset reshape resize resolve restore resume retry reverse
rewrite rotate round route run sample sanitize save scale scan score search select send serialize serve set should show
shuffle simulate skip slice solve sort split stack stage standardize start starts stop store stream strip subtract sum
summarize supports suppress swap synchronize take time to tokenize trace track train transform translate transpose trim
truncate try unpack unwrap update upgrade upload use uses validate verify visit wait walk warn whiten wrap write
"""
# Methods that Keras, argparse, logging, pickle, io, http.server and PyTorch call by name.
OVERRIDE_PATTERN = re.compile(
    r"call|build|compile|fit|evaluate|predict|save|export|quantize|summary|metrics|symbolic_call|stateless_call"
    r"|(train|test|predict|update)_step|on_(train|test|predict|epoch|batch)_\w+|emit|filter|error|read|readable|readinto"
    r"|seek|seekable|tell|close|do_[A-Z]+|forward|backward|reducer_override|persistent_(id|load)"
)


def find_modules(package_directory):
    """Return the paths of a package's modules, by their dotted names."""
    paths = sorted(package_directory.rglob("*.py"))
    names = (".".join(path.relative_to(package_directory.parent).with_suffix("").parts) for path in paths)
    return {name.removesuffix(".__init__"): path for name, path in zip(names, paths, strict=True)}


def sort_by_imports(package_directory):
    """Sort the modules topologically, or raise `CycleError`. Imports in functions and for type checking count too."""
    modules, graph = find_modules(package_directory), {}
    for name, path in modules.items():
        parent, imports = name if path.name == "__init__.py" else name.rpartition(".")[0], set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imports |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), parent)
                submodules = (f"{base}.{alias.name}" for alias in node.names)
                imports |= {submodule if submodule in modules else base for submodule in submodules}
        graph[name] = imports & set(modules)
    return list(graphlib.TopologicalSorter(graph).static_order())


MODULES = find_modules(PACKAGE_DIRECTORY)


def test_package_has_no_import_cycle():
    assert set(sort_by_imports(PACKAGE_DIRECTORY)) == set(MODULES)


def test_import_cycle_inside_a_function_is_detected(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "first.py").write_text("from .second import import_first")
    (tmp_path / "package" / "second.py").write_text("def import_first():\n    from . import first")
    with pytest.raises(graphlib.CycleError):
        sort_by_imports(tmp_path / "package")


def find_documented_names():
    """Return the identifiers that the docs and examples show as calls, or as the whole of a code span."""
    paths = [
        PROJECT_DIRECTORY / "README.md",
        *PROJECT_DIRECTORY.glob("docs/*.md"),
        *PROJECT_DIRECTORY.glob("examples/*.py"),
    ]
    text = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    return {*re.findall(r"(\w+)\(", text), *re.findall(r"`(?:[\w.]*\.)?(\w+)`", text)}


def list_function_names(source_code, documented_names=()):
    """List the functions and methods, nested ones included, whose names the author is free to choose."""
    names = []
    for parent in ast.walk(ast.parse(source_code)):
        is_class = isinstance(parent, ast.ClassDef)
        for node in ast.iter_child_nodes(parent):
            if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                continue
            decorators = " ".join(map(ast.unparse, node.decorator_list))
            is_exempt = (
                re.fullmatch(r"__\w+__|test_\w+|pytest_\w+|main", node.name)
                or re.search(r"property|\.setter|fixture|override", decorators)
                or (is_class and parent.bases and OVERRIDE_PATTERN.fullmatch(node.name))
                or ((is_class or isinstance(parent, ast.Module)) and node.name in documented_names)
            )
            if not is_exempt:
                names.append(node.name)
    return names


def has_verb_and_noun(name):
    first_word, _, other_words = name.strip("_").partition("_")
    return first_word in VERBS.split() and bool(other_words)


@pytest.mark.parametrize("directory", ["interlingual_grounding", "tests"])
def test_functions_are_named_with_verb_and_noun(directory):
    documented_names = find_documented_names() if directory != "tests" else ()
    functions = [
        (path.relative_to(PROJECT_DIRECTORY), name)
        for path in sorted((PROJECT_DIRECTORY / directory).rglob("*.py"))
        for name in list_function_names(path.read_text(encoding="utf-8"), documented_names)
    ]
    offenders = [f"{path}: {name}" for path, name in functions if not has_verb_and_noun(name)]
    fraction = 1 - len(offenders) / len(functions)
    if fraction < MIN_VERB_NOUN_FRACTION:
        summary = (
            f"Only {fraction:.1%} of {len(functions)} functions have a verb and a noun. Rename these, or extend VERBS:"
        )
        pytest.fail("\n".join([summary, *offenders]), pytrace=False)


def test_naming_check_reports_only_freely_chosen_names():
    source_code = """if True:
        class Encoder(Layer):
            def __init__(self): ...
            def call(self): ...
            def encode(self): ...
            def get_status(self): ...
            def status(self): ...
            @property
            def width(self): ...
            def _read(self):
                def row_count(): ...
    """
    names = list_function_names(source_code, documented_names={"encode"})
    assert [name for name in names if not has_verb_and_noun(name)] == ["status", "_read", "row_count"]


@pytest.mark.parametrize("name", [name for name, path in MODULES.items() if ">>>" in path.read_text(encoding="utf-8")])
def test_doctests_pass(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(importlib.import_module(name))
    assert results.attempted and not results.failed


def list_public_callables():
    """List the top-level functions and classes, and the classes' methods and properties, as test parameters."""
    parameters = []
    for name in ig.__all__:
        value = getattr(ig, name)
        if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
            continue
        parameters.append(pytest.param(value, id=name))
        for member in dir(value) if inspect.isclass(value) else ():
            method = getattr(value, member)
            if not member.startswith("_") and (inspect.isroutine(method) or isinstance(method, property)):
                parameters.append(pytest.param(method, id=f"{name}.{member}"))
    return parameters


@pytest.mark.parametrize("function", list_public_callables())
def test_docstring_describes_parameters_and_return_value(function):
    docstring = inspect.getdoc(function)
    assert docstring
    if isinstance(function, property | cached_property):
        return
    signature = inspect.signature(function)
    described_parameters = set(re.findall(r"^    (\w+):", docstring, re.MULTILINE))
    assert set(signature.parameters) - {"self"} <= described_parameters
    assert inspect.isclass(function) or signature.return_annotation is None or "Returns:" in docstring
