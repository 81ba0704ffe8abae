"""What is said when users' code fails. An error's text may quote private data, so most logs leave it out."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hushmatch.agents.errors import PayloadTooLarge
from hushmatch.agents.runtime.commands import CommandFailed
from hushmatch.protocol.output import Output


def describe(error: BaseException) -> str:
    """The error's type and place, for a log."""
    if isinstance(error, CommandFailed | PayloadTooLarge):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    return type(error).__name__ + (f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else "")


def trace(error: BaseException, with_text: bool) -> str:
    """The error's traceback, for a log. Ask for its text only if the code that raised it had no raw value."""
    if with_text:
        return "".join(traceback.format_exception(error)).rstrip()
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"Traceback (most recent call last):\n{frames}{type(error).__name__}"


def for_caller(error: BaseException) -> str:
    """The error's type and text, short enough to send to the agent whose input caused it."""
    try:
        text = str(error)
    except Exception:
        text = "(its text cannot be shown)"
    return f"{type(error).__name__}: {text[:500]}".encode(errors="replace").decode()[:500]


def printable(text: str) -> str:
    """Another agent's text, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else " " for c in text)


@contextmanager
def policy_guard(out: Output, going_on: str, with_text: bool) -> Iterator[None]:
    """Log whatever a user's policy raises in this block, and carry on after the block."""
    try:
        yield
    except (Exception, SystemExit) as error:
        policy_failed(out, going_on, error, with_text)


def policy_failed(out: Output, going_on: str, error: BaseException, with_text: bool) -> None:
    out.counters["policy_errors"] += 1
    out.warn(f"policy {describe(error)}", "has a policy that failed, and %s:\n%s", going_on, trace(error, with_text))
