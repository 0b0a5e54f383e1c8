"""Tables in JSON: an object on each line, a list of objects, or one that maps files to labels."""

import json
import os
import re
from collections.abc import Iterable
from typing import Any

from session.errors import FormatError
from session.formats.tables import Row, row_of
from session.formats.text import read_text

Numbered = tuple[int, dict[str, Any]]
_VALUE_START = re.compile(r"[^\s,\[\]]")


def read_json_rows(path: str | os.PathLike[str]) -> list[Row]:
    """A header of all the keys, then a row for each object."""
    objects = read_objects(path)
    if len(objects) == 1 and len(only := objects[0][1]) > 1 and all("." in key for key in only):
        objects = [(i, {"file": key, "label": only[key]}) for i, key in enumerate(only, 1)]
    elif len(objects) == 1 and {"images", "annotations"} <= objects[0][1].keys():
        raise FormatError(
            f"{path}: holds boxes or masks in COCO's form. Export a label for each whole picture."
        )
    return as_rows((line, _without_task(each)) for line, each in objects)


def read_objects(path: str | os.PathLike[str]) -> list[Numbered]:
    """Each object with its line, whether or not a list holds them."""
    text, decoder = read_text(path), json.JSONDecoder()
    objects = []
    line, start, end = 1, 0, 0
    try:
        if text.lstrip().startswith("["):
            json.loads(text)  # the brackets are passed over below, so this checks that they close
        while found := _VALUE_START.search(text, end):
            line += text.count("\n", start, found.start())
            value, end = decoder.raw_decode(text, start := found.start())
            if not isinstance(value, dict):
                raise FormatError(
                    f'{path}, line {line}: expected an object such as {{"file": "1.jpg", "label": '
                    f'"cat"}}, found {value!r:.60}.'
                )
            objects.append((line, value))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path}: is not valid JSON ({error}).") from error
    return objects


def as_rows(objects: Iterable[Numbered]) -> list[Row]:
    numbered = list(objects)
    keys = list(dict.fromkeys(key for _, each in numbered for key in each))
    rows = [row_of(0, keys)]
    rows += (row_of(line, (_text(each.get(key)) for key in keys)) for line, each in numbered)
    return [row for row in rows if row.cells]


def _text(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    # JSON can spell half a character, which no file name or label has.
    return "" if value is None else str(value).encode(errors="replace").decode()


def _without_task(task: dict[str, Any]) -> dict[str, Any]:
    """Of a task of Label Studio, its data and the choices of its last annotation."""
    match task:
        case {"data": dict(data), "annotations": list(annotations)}:
            row = dict(data)
        case _:
            return task
    for annotation in annotations:
        match annotation:
            case {"result": [*results]} if results and not annotation.get("was_cancelled"):
                row = dict(data)
                for result in results:
                    match result:
                        case {"from_name": str(name), "value": {"choices": choices}}:
                            row[name] = choices
    return row
