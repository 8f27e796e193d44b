"""Writes the function around a builder's ops."""

from .errors import Place
from .syntax import listed, location
from .values import Value

Port = tuple[Value, str]
"""An argument or a result of the function, with its attributes."""


def write_function(
    arguments: list[Port], results: list[Port], body: list[str], place: Place
) -> str:
    values = [value for value, _ in results]
    returned = f" {listed(values)} : {listed(each.type for each in values)}" if values else ""
    lines = [
        "func.func @main(",
        ",\n".join(f"    {x}: {x.type} {{{attributes}}}" for x, attributes in arguments),
        ") -> (",
        ",\n".join(f"    {x.type} {{{attributes}}}" for x, attributes in results),
        ") {",
        *body,
        f"  return{returned}",
        f"}} {location(place)}\n",
    ]
    return "\n".join(lines)
