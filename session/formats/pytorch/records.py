"""A pickle's opcodes as inert records. Nothing that a pickle names is imported or called."""

import pickletools
from dataclasses import dataclass, field
from typing import IO, Any

MAX_OPCODES = 2_000_000
MAX_KEY_LENGTH = 1024

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass(slots=True)
class Global:
    """The name of a class or a function."""

    module: str
    name: str


@dataclass(slots=True)
class Call:
    """An object that unpickling would make, with the items and the state that it would get."""

    function: Any
    args: tuple[Any, ...]
    items: dict[str, Any] = field(default_factory=dict)
    state: Any = None


def read_pickle(stream: IO[bytes]) -> tuple[Any, list[Any]]:
    """The next pickle's value, and its persistent ids, each of which stands for itself in it.

    Dictionaries keep only their keys of text, and sets become lists, since hashing a nested tuple
    can take for ever. Damage raises `ValueError` or `IndexError`.
    """
    stack: list[Any] = []
    marked: list[list[Any]] = []
    memo: dict[Any, Any] = {}
    persistent_ids = []
    for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        if count == MAX_OPCODES:
            raise ValueError(f"its pickle has more than {MAX_OPCODES:,} opcodes")
        if pickletools.markobject in opcode.stack_before:
            taken, stack = stack, marked.pop()
        match opcode.name:
            case "PROTO" | "FRAME" | "STOP" | "POP_MARK":
                pass
            case "MARK":
                marked.append(stack)
                stack = []
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET" if argument in memo:
                stack.append(memo[argument])
            case "BINPERSID":
                persistent_ids.append(stack[-1])
            case "TUPLE" | "FROZENSET":
                stack.append(tuple(taken))
            case "APPENDS" | "ADDITEMS" | "SETITEMS":
                _update(opcode.name, stack[-1], taken)
            case "APPEND" | "SETITEM" | "BUILD" | "POP":
                taken = _pop(stack, 2 if opcode.name == "SETITEM" else 1)
                if opcode.name != "POP":
                    _update(opcode.name, stack[-1], taken)
            case _:
                stack.append(_make(opcode, argument, _pop(stack, len(opcode.stack_before))))
    return stack.pop(), persistent_ids


def _pop(stack: list[Any], count: int) -> list[Any]:
    return [stack.pop() for _ in range(count)][::-1]


def _make(opcode: pickletools.OpcodeInfo, argument: Any, taken: list[Any]) -> Any:
    match opcode.name, taken:
        case "EMPTY_DICT", _:
            return {}
        case "EMPTY_LIST" | "EMPTY_SET", _:
            return []
        case "TUPLE1" | "TUPLE2" | "TUPLE3", _:
            return tuple(taken)
        case "GLOBAL", _:
            return Global(*argument.split(" ", 1))
        case "STACK_GLOBAL", [str(module), str(name)]:
            return Global(module, name)
        case "REDUCE", [Global("collections", "OrderedDict"), (list(pairs),)]:  # from Python 2
            items: dict[str, Any] = {}
            while pairs:  # Used up, or one long list could be read for a million dictionaries.
                match pairs.pop():
                    case [key, value]:
                        _update("SETITEM", items, [key, value])
            return dict(reversed(items.items()))
        case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX", [function, tuple(args), *_]:
            return Call(function, args)
        case name, _ if name in _CONSTANTS:
            return _CONSTANTS[name]
        case _, [] if opcode.arg and opcode.stack_after not in ([], [pickletools.anyobject]):
            # A number, bytes or text. Long text is of no use, and slow to compare over and over.
            return argument[: MAX_KEY_LENGTH + 1] if isinstance(argument, str) else argument
    raise ValueError(f"its pickle has a stray {opcode.name}")


def _update(opcode: str, target: Any, values: list[Any]) -> None:
    if opcode == "BUILD":
        if isinstance(target, Call):
            target.state = values[0]
    elif opcode.startswith("SETITEM"):
        items = target.items if isinstance(target, Call) else target
        for key, value in zip(values[::2], values[1::2], strict=True):
            if isinstance(key, str) and isinstance(items, dict):
                if len(key) > MAX_KEY_LENGTH:
                    raise ValueError(f"a name has more than {MAX_KEY_LENGTH:,} characters")
                items[key] = value
    elif isinstance(target, list):
        target.extend(values)
