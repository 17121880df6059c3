"""Run a script as `python SCRIPT` does, with some of the numbers that are written in it replaced.

Arguments: a JSON list of [old, new], the script, and then its own. Its lines keep their numbers.
"""

import ast
import json
import sys
import types
from pathlib import Path


def _run(numbers: str, script: str) -> None:
    path, replacements = Path(script).absolute(), dict(json.loads(numbers))
    tree = ast.parse(path.read_bytes(), path)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and node.value in replacements:
            new = replacements[node.value]
            node.value = float(new) if isinstance(node.value, float) else new
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    main.__file__, sys.path[0] = str(path), str(path.resolve().parent)
    del sys.argv[:2]
    exec(compile(tree, path, "exec", dont_inherit=True), vars(main))


if __name__ == "__main__":
    _own_module = sys.modules["__main__"]  # `_run` needs it after it has been replaced.
    _run(*sys.argv[1:3])
