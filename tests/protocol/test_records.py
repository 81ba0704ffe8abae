import re
from collections import Counter

from rig import ROOT


def test_each_stored_record_is_written_only_by_the_module_that_declares_it():
    sources = {
        path: path.read_text() for top in ("protocol", "agents", "lab", "cli") for path in (ROOT / top).rglob("*.py")
    }
    declared = [
        (name, path)
        for path, text in sources.items()
        for name in re.findall(r"(?m)^(\w+)[^=\n]*= (?:Shelf|Record)\(", text)
    ]
    written = {
        (name, path)
        for path, text in sources.items()
        for name in re.findall(r"\.(?:put|save|delete)\(([A-Z_]+),", text)
    }
    assert len(declared) > 25 and max(Counter(name for name, _ in declared).values()) == 1
    assert written == set(declared)
