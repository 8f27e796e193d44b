"""Finds what classes, functions and other objects refer to, for a fingerprint to follow."""

import functools
import gc
from collections.abc import Iterator
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from ._code import Origin, names_in, operands_of, origin_of, package_of

# What Python adds to a class, differently in each version or run.
_CLASS_NOISE = {"_abc_impl", "__annotate__", "__annotate_func__", "__replace__", "__repr__"}


def unwrap(member: Any) -> Any:
    """The function behind a property or the like."""
    match member:
        case property():
            return member.fget
        case functools.cached_property() | functools.partial() | functools.partialmethod():
            return member.func
        case staticmethod() | classmethod() | MethodType():
            return member.__func__
    return member


def namespace(kind: type) -> dict[str, Any]:
    """The dict of which `vars` gives a read-only view."""
    members: dict[str, Any] = gc.get_referents(vars(kind))[0]
    return members


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def is_written(name: str, member: Any) -> bool:
    """Whether a member of a user's class is the user's, rather than Python's."""
    if name in _CLASS_NOISE or isinstance(member, MemberDescriptorType):
        return False
    return not _is_special(name) or isinstance(unwrap(member), FunctionType)


def members_to_follow(kind: type) -> Iterator[tuple[str, Any]]:
    """Of a library's class: what `forward` uses, and what another package has put there."""
    own = [base for base in kind.__mro__ if origin_of(base) is not Origin.FOUNDATION]
    used, pending = {"forward"}, ["forward"]
    while pending:
        name = pending.pop()
        for base in own:
            function = unwrap(vars(base).get(name))
            while isinstance(function, FunctionType):
                pending += set(names_in(function.__code__)) - used
                used.update(pending)
                function = vars(function).get("__wrapped__")

    for base in own or [kind]:
        for name, member in sorted(vars(base).items()):
            function = unwrap(member)
            is_patch = (
                isinstance(function, FunctionType)
                and package_of(function) != package_of(base)
                and origin_of(function) is not Origin.FOUNDATION
            )
            if is_patch or (name in used and is_written(name, member)):
                yield name, member


def globals_named_by(function: FunctionType) -> Iterator[tuple[dict[str, Any], str, bool]]:
    """Each one's scope, its name, and whether the scope is the user's.

    Where a global is a Python module, the names that the function may look up in it count too.
    """
    code = function.__code__
    names = operands_of(code, "LOAD_GLOBAL", "LOAD_NAME")
    scopes = [(function.__globals__, names, origin_of(function) is Origin.USER)]
    entered = set()
    for scope, names, is_users in scopes:
        for name in names:
            if name not in scope or _is_special(name):
                continue
            yield scope, name, is_users
            if isinstance(module := scope[name], ModuleType) and module not in entered:
                entered.add(module)
                scopes.append((vars(module), names_in(code), origin_of(module) is Origin.USER))


def users_callables_in(value: Any, depth: int = 3) -> Iterator[Any]:
    """Searches a library's data, such as transformers' table of attention functions."""
    if callable(value) and not isinstance(value, type) and origin_of(unwrap(value)) is Origin.USER:
        yield value
    elif depth and not isinstance(value, type | ModuleType | FunctionType):
        parts: list[Any] = []
        if isinstance(value, dict):
            parts += dict.values(value)  # A subclass's `values` may import whatever it lists.
        elif isinstance(value, list | tuple):
            parts += value
        elif origin_of(value) is Origin.LIBRARY and type(value).__dictoffset__:
            parts += [*vars(value).values(), *vars(type(value)).values()]
        for part in parts:
            yield from users_callables_in(part, depth - 1)


def hidden_state(value: Any) -> list[Any]:
    """What an object holds outside its `__dict__`: an array's values, a range's ends, slots."""
    kind = type(value)
    hooks = "__reduce_ex__", "__reduce__", "__getnewargs__"
    if all(getattr(kind, name, None) is getattr(object, name, None) for name in hooks):
        slots = [
            name
            for base in kind.__mro__
            for name, member in vars(base).items()
            if isinstance(member, MemberDescriptorType) and not _is_special(name)
        ]
        return [getattr(value, name, None) for name in slots]
    try:
        reduced = value.__reduce_ex__(2)
    except Exception:  # A lock, a file or a process group refuses, each in its own way.
        return []
    if isinstance(reduced, str):
        return [reduced]
    return [*reduced[1:3], *(tuple(items or ()) for items in reduced[3:5])]
