"""What the kit found, as text, JSON and JUnit XML."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal
from xml.etree import ElementTree

from hushmatch.conformance.requirements import REQUIREMENTS

Verdict = Literal["passed", "failed", "not tested"]


class Failed(Exception):
    """The subject broke the requirement being checked."""


@dataclass
class Result:
    id: str
    rule: str
    verdict: Verdict = "not tested"
    detail: str = ""
    messages: list[str] = field(default_factory=list)


class Report:
    def __init__(self, role: str) -> None:
        self.role = role
        self.results = {
            r.id: Result(
                r.id,
                r.text,
                detail="an earlier failure stopped the run" if r.on_the_wire else "it cannot be seen on the wire",
            )
            for r in REQUIREMENTS.values()
            if role in r.roles
        }

    def passed(self, id: str, detail: str = "") -> None:
        if (result := self.results[id]).verdict != "failed":
            result.verdict, result.detail = "passed", detail

    def failed(self, id: str, detail: str, messages: Sequence[str] = ()) -> None:
        if (result := self.results[id]).verdict != "failed":
            result.verdict, result.detail, result.messages = (
                "failed",
                _printable(detail),
                list(map(_printable, messages)),
            )

    def add_to_first_failure(self, lines: Sequence[str]) -> None:
        for id in self.with_verdict("failed")[:1]:
            self.results[id].messages += map(_printable, lines)

    def with_verdict(self, verdict: Verdict) -> list[str]:
        return [id for id, result in self.results.items() if result.verdict == verdict]

    @property
    def ok(self) -> bool:
        return not self.with_verdict("failed")

    def counts(self) -> dict[str, int]:
        verdicts: tuple[Verdict, ...] = ("passed", "failed", "not tested")
        return {verdict: len(self.with_verdict(verdict)) for verdict in verdicts}

    def as_dict(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "role": self.role,
            "counts": self.counts(),
            "requirements": list(map(asdict, self.results.values())),
        }

    def text(self) -> str:
        lines = []
        for result in self.results.values():
            failed = result.verdict == "failed"
            note = f" ({result.detail})" if result.detail and not failed else ""
            lines.append(f"{result.id:7}{'FAILED' if failed else result.verdict:11}{result.rule}{note}")
            lines += [f"{'':9}{line}" for line in (result.detail, *result.messages) if failed]
        return "\n".join(
            [*lines, "", f"{self.role}: " + ", ".join(f"{n} {verdict}" for verdict, n in self.counts().items())]
        )

    def junit(self) -> bytes:
        counts = self.counts()
        totals = {
            "tests": str(len(self.results)),
            "failures": str(counts["failed"]),
            "skipped": str(counts["not tested"]),
        }
        suite = ElementTree.Element("testsuite", totals, name=f"hushmatch conformance {self.role}")
        for result in self.results.values():
            case = ElementTree.SubElement(suite, "testcase", classname=self.role, name=result.id)
            if result.verdict != "passed":
                tag = "failure" if result.verdict == "failed" else "skipped"
                ElementTree.SubElement(case, tag, message=result.detail).text = "\n".join(
                    [result.rule, *result.messages]
                )
        document: bytes = ElementTree.tostring(suite, "utf-8", xml_declaration=True)
        return document


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f]", "?", text)
