import re
from pathlib import Path


def find(path: str) -> list[str]:
    """The test files that import the module at `path`, then the others of its package."""
    *package, name = Path(path.removeprefix("harness/")).with_suffix("").parts
    parent = re.escape(".".join(["harness", *package]))
    imports = re.compile(rf"^from {parent}(\.{name} import| import .*\b{name}\b)", re.MULTILINE)
    tests = sorted(Path("tests").rglob("test_*.py"))
    direct = [test for test in tests if imports.search(test.read_text(encoding="utf-8"))]
    beside = [test for test in tests if package and test.is_relative_to(Path("tests", *package))]
    return [test.as_posix() for test in dict.fromkeys([*direct, *beside])]
