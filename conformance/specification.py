"""Writes the parts of docs/protocol.md that follow from the code. Run `make spec` after changing the protocol."""

import inspect
import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hushmatch.conformance.asyncapi import schemas
from hushmatch.conformance.requirements import REQUIREMENTS
from hushmatch.conformance.vectors import all_vectors
from hushmatch.protocol import limits
from hushmatch.protocol.asks.table import ASK
from hushmatch.protocol.offloading.table import OFFLOAD
from hushmatch.protocol.rounds.table import ROUND
from hushmatch.protocol.routes import MESSAGES, ROUTES
from hushmatch.protocol.sessions.table import SESSION
from hushmatch.protocol.succession.table import SUCCESSION
from hushmatch.protocol.topics import HEARS, Topics
from hushmatch.protocol.values import MAX_INTEGER, NAME_PATTERN

STEP_TABLES = {"SESSION": SESSION, "ROUND": ROUND, "SUCCESSION": SUCCESSION, "OFFLOAD": OFFLOAD, "ASK": ASK}
SECTION = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def fill(text: str) -> str:
    return SECTION.sub(lambda found: found[1] + _section(*found[2].split()) + "\n" + found[3], text)


def vectors_text() -> str:
    """One vector to a line, so that a change shows in a diff."""
    parts = (
        f'"{key}": [\n' + ",\n".join(map(json.dumps, value)) + "\n]"
        if isinstance(value, list)
        else f'"{key}": {json.dumps(value)}'
        for key, value in all_vectors().items()
    )
    return "{\n" + ",\n".join(parts) + "\n}\n"


def _section(name: str, *arguments: str) -> str:
    if name == "requirements":
        rows = [r for r in REQUIREMENTS.values() if r.id[:3] in arguments]
        return _table(
            ["Id", "Who", "Requirement", "Kit"],
            [[r.id, ", ".join(r.roles), r.text, "yes" if r.on_the_wire else "no"] for r in rows],
        )
    if name == "steps":
        return _table(
            ["Who", "In the state", "On", "Does", "Next state"],
            [[s.who, s.state, s.event, ", ".join(s.actions), s.next] for s in STEP_TABLES[arguments[0]]],
        )
    if name == "states":
        steps = [step for step in STEP_TABLES[arguments[0]] if step.who == arguments[1]]
        ids = {state: state.replace(" ", "_") for step in steps for state in (step.state, step.next)}
        lines = [
            *(f'  state "{state}" as {id}' for state, id in ids.items() if state != id),
            f"  [*] --> {ids[steps[0].state]}",
            *(f"  {ids[s.state]} --> {ids[s.next]}: {s.event}" for s in steps if s.state != s.next),
        ]
        return "```mermaid\nstateDiagram-v2\n" + "\n".join(lines) + "\n```"
    if name == "limits":
        found = re.findall(r"(?m)^(\w+) = .*?  # (.*)$", inspect.getsource(limits))
        return _table(
            ["Name", "Value", "Meaning"], [[f"`{key}`", f"{getattr(limits, key):,}", meaning] for key, meaning in found]
        )
    if name == "subscriptions":
        everyone = [Topics("PREFIX", "ZONE", role, "NAME") for role in HEARS]
        filters = {topics.role: [f for f in topics.subscriptions if f != topics.probe] for topics in everyone}
        return _table(
            ["Role", "Subscribes to"], [[role, ", ".join(f"`{f}`" for f in each)] for role, each in filters.items()]
        )
    known = schemas()
    names = list(MESSAGES) if name == "messages" else [model for model in known if model not in MESSAGES]
    return "\n\n".join(_model(model, known[model]) for model in names)


def _model(name: str, schema: dict[str, Any]) -> str:
    text = f"#### {name}\n\n{schema['description']}"
    if message := MESSAGES.get(name):
        text += (
            f" {'Signed' if ROUTES[message].signed else 'Sealed'}; "
            + ", ".join(f"{a} to {b}" for a, b in ROUTES[message].pairs)
            + "."
        )
    rows = [
        [f"`{field}`", _type(spec), spec.get("description", "")] for field, spec in schema.get("properties", {}).items()
    ]
    return text + ("\n\n" + _table(["Field", "Type", "Meaning"], rows) if rows else " It has no fields.")


def _type(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema or "enum" in schema:
        return " or ".join(
            map(_type, schema["anyOf"]) if "anyOf" in schema else (f'`"{word}"`' for word in schema["enum"])
        )
    if schema["type"] == "array":
        return f"array{_range(schema.get('minItems'), schema.get('maxItems'))} of {_type(schema['items'])}"
    if schema["type"] == "object":
        [value] = (
            schema["patternProperties"].values() if "patternProperties" in schema else [schema["additionalProperties"]]
        )
        return f"map of str to {_type(value)}"
    if schema["type"] == "string":
        kind = "bin" if schema.get("format") == "binary" else "name" if schema.get("pattern") == NAME_PATTERN else "str"
        return kind + _range(schema.get("minLength"), schema.get("maxLength"))
    if schema["type"] == "integer":
        low, high = schema["minimum"], None if schema["maximum"] == MAX_INTEGER else schema["maximum"]
        return ("int" if low < 0 else "uint") + _range(None if low in (0, -MAX_INTEGER) else low, high)
    return {"boolean": "bool", "null": "nil"}[str(schema["type"])]


def _range(low: int | None, high: int | None) -> str:
    if low is None or high is None:
        return f" (≤ {high:,})" if high is not None else f" (≥ {low:,})" if low is not None else ""
    return f" ({low:,})" if low == high else f" ({low:,} to {high:,})"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


if __name__ == "__main__":
    page = Path(sys.argv[1], "protocol.md")
    page.write_text(fill(page.read_text("utf-8")), "utf-8")
    page.with_name("vectors.json").write_text(vectors_text(), "utf-8")
