"""Fails if imports in src/ do not run one way: between files, and between the layers below.

A path counts against the file that defines its item. `pub use` lines and tests do not count.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

# Each may import only those before it.
LAYERS = (
    *("support", "cache", "child_process", "protocol", "settings", "stats", "workload"),
    *("results", "gguf", "tokenizer", "engine", "device", "catalog", "backend", "worker"),
    *("phone", "judge", "report", "import", "measure", "quality", "study", "commands"),
)
SOURCE = Path(__file__).resolve().parent.parent / "src"
Module = tuple[str, ...]


def module_of(file: Path) -> Module:
    parts = file.relative_to(SOURCE).with_suffix("").parts
    return parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts


def code_of(file: Path) -> str:
    code = re.split(r"#\[cfg\((?:all\()?test.*\]\n(?:pub )?mod tests \{", file.read_text())[0]
    return re.sub(r"//.*", "", code)


CODE = {
    module_of(file): code_of(file)
    for file in sorted(SOURCE.rglob("*.rs"))
    if not {"tests", "testing", "fuzzing"} & set(module_of(file)) and file.name != "main.rs"
}
USE = re.compile(r"^\s*(pub(?:\(\w+\))? )?use ([^;]+);", re.MULTILINE)


def expand(tree: str) -> Iterator[Module]:
    """The paths of a `use` tree."""
    if group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        items = ",".join(group[1] + item.strip() for item in group[2].split(",") if item.strip())
        yield from expand(tree[: group.start()] + items + tree[group.end() :])
        return
    for path in tree.split(","):
        yield tuple(part for part in path.split()[0].split("::") if part != "self")


def definer(module: Module, path: Module) -> Module | None:
    """The module that defines what `path` means in `module`, or None for another crate's item."""
    start = module
    for name in path:
        if name == "crate":
            module = ()
        elif name == "super":
            module = module[:-1]
        elif (*module, name) in CODE:
            module = (*module, name)
        elif module == start and name == path[0]:
            return None
        else:
            return follow_reexport(module, name)
    # A module that is named whole counts only where it has code of its own.
    return None if "pub use" in CODE[module] else module


def follow_reexport(module: Module, name: str) -> Module | None:
    for _, tree in USE.findall(CODE[module]):
        for path in expand(tree):
            if path[-1] == name:
                return definer(module, path)
            source = CODE.get((*module, *path[:-1]), "")
            if path[-1] == "*" and re.search(rf"pub \w+ {name}\b", source):
                return (*module, *path[:-1])
    return module


def imports_of(module: Module) -> set[Module]:
    code = CODE[module]
    used = [path for is_public, tree in USE.findall(code) if not is_public for path in expand(tree)]
    by_name = {path[-1]: path for path in used}
    inline = [tuple(path.split("::")) for path in re.findall(r"\w+(?:::\w+)+", USE.sub("", code))]
    paths = used + [by_name.get(path[0], path[:1]) + path[1:] for path in inline]
    return {found for path in paths if (found := definer(module, path)) and found != module}


def main() -> None:
    graph = {module: imports_of(module) for module in CODE}
    rank = {name: number for number, name in enumerate(LAYERS)}
    faults = [
        f"{'::'.join(module)} imports {'::'.join(other)}, which is in a later layer"
        for module, others in graph.items()
        for other in others
        if module and rank.get(other[0], len(rank)) > rank.get(module[0], len(rank))
    ]
    while True:
        try:
            TopologicalSorter(graph).prepare()
            break
        except CycleError as error:
            cycle = error.args[1]
            faults.append("a cycle: " + " <- ".join("::".join(module) for module in cycle))
            graph[cycle[1]].remove(cycle[0])
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
