"""Imports within `src` form no cycle. Each is followed through re-exports, to the file that defines the item."""

import re
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

import pytest

from support import ROOT


def expand(tree):
    """The paths of a `use` tree, such as `a::{b, c::{d, e}}`."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        tree = tree.replace(group[0], ",".join(group[1] + item.strip() for item in group[2].split(",") if item.strip()))
    return [tuple(path.split(" as ")[0].strip().split("::")) for path in tree.split(",")]


class Crate:
    def __init__(self, folder):
        self.code = {}
        for file in folder.rglob("*.rs"):
            parts = file.relative_to(folder).with_suffix("").parts
            module = tuple(part for part in parts if part not in ("mod", "lib"))
            if "tests" not in module:
                self.code[module] = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
        uses = {module: re.findall(r"\buse ([^;(]+);", code) for module, code in self.code.items()}
        self.uses = {module: [path for tree in trees for path in expand(tree)] for module, trees in uses.items()}

    def resolve(self, module, path):
        """The module that defines `path`, as `module` writes it, or None if another crate does."""
        if path[0] not in ("crate", "super", "self") and (*module, path[0]) not in self.code:
            return None
        for name in path:
            if name in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[name]
            elif (*module, name) in self.code:
                module = (*module, name)
            else:
                reexport = next((used for used in self.uses[module] if used[-1] == name != "*"), None)
                return self.resolve(module, reexport) if reexport else module
        return module

    def imports(self):
        for module, code in self.code.items():
            inline = re.findall(r"\b(?:crate|super)(?:::\w+)+", re.sub(r"\buse [^;(]+;", "", code))
            for path in self.uses[module] + [tuple(path.split("::")) for path in inline]:
                if target := self.resolve(module, path):
                    yield module, target


def check(folder):
    """Compares the modules of each folder with each other. A module may use its parent's items, and its children's."""
    graph = defaultdict(set)
    for importer, target in Crate(folder).imports():
        # The baselines are a layer of their own, below the runtime that plugs them in.
        importer, target = (path[1:] if path[:2] == ("eval", "baselines") else path for path in (importer, target))
        depth = next((at + 1 for at, (a, b) in enumerate(zip(importer, target, strict=False)) if a != b), None)
        if depth:
            graph["::".join(importer[:depth])].add("::".join(target[:depth]))
    TopologicalSorter(graph).prepare()
    return graph


def test_the_source_has_no_import_cycle():
    assert {"motion", "query", "scene"} <= check(ROOT / "src")["runtime"]


def test_a_cycle_through_a_reexport_is_found(tmp_path):
    (tmp_path / "lib.rs").write_text("mod a; mod b; pub use a::A;")
    (tmp_path / "a.rs").write_text("use super::{b::{B, C}}; pub struct A;")
    (tmp_path / "b.rs").write_text("pub struct B(crate::A); pub struct C;")
    with pytest.raises(CycleError):
        check(tmp_path)
