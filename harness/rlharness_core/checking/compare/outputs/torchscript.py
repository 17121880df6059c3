"""The code of a TorchScript export, in a form that renaming a class or a variable leaves alone."""

import ast
import functools
import zlib
from collections.abc import Mapping


def definition_checksums(sources: Mapping[str, bytes]) -> dict[str, str]:
    """By full name, one for each class and function, which covers those that it refers to.

    Args:
        sources: The archive's code by module, such as `__torch__.torch.nn.modules.linear`.
    """
    definitions = {
        f"{module}.{node.name}": node
        for module, source in sources.items()
        for node in ast.parse(source).body
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
    }

    @functools.cache
    def checksum(full_name: str) -> str:
        class Anonymous(ast.NodeTransformer):
            def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
                if (name := ast.unparse(node)) not in definitions:
                    return self.generic_visit(node)
                return ast.Constant("itself" if name == full_name else checksum(name))

        definition = Anonymous().visit(definitions[full_name])
        definition.name = ""
        for node in ast.walk(definition):
            if isinstance(node, ast.FunctionDef):
                _number_variables(node)
        return f"{zlib.crc32(ast.dump(definition).encode()):08x}"

    return {name: checksum(name) for name in definitions}


def _number_variables(function: ast.FunctionDef) -> None:
    arguments = [node for node in ast.walk(function) if isinstance(node, ast.arg)]
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    own = [*(a.arg for a in arguments), *(n.id for n in names if isinstance(n.ctx, ast.Store))]
    numbers = {name: str(number) for number, name in enumerate(dict.fromkeys(own))}
    for argument in arguments:
        argument.arg = numbers[argument.arg]
    for name in names:
        name.id = numbers.get(name.id, name.id)
