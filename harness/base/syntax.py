"""Parsing Python from any thread."""

import ast
import threading
import warnings

# Before 3.11.8 and 3.12.2, all threads share the counter of a syntax tree's depth, and two parses at once
# raise SystemError. `catch_warnings` is not safe in two threads either.
_PARSING = threading.RLock()


def parse(source: str | bytes, *, compiles: bool = False) -> ast.Module:
    """With `compiles`, also raise for what only the compiler finds, such as `return` outside a function."""
    with _PARSING, warnings.catch_warnings(action="ignore"):
        if compiles:
            compile(source, "<source>", "exec", dont_inherit=True)
        try:
            return ast.parse(source)
        except SystemError:  # A library, or a traceback being printed, parsed without the lock.
            return ast.parse(source)
