import contextlib

from hushmatch.agents.config.file import load_config
from hushmatch.agents.operations.doctor import examine
from hushmatch.agents.site import Site


async def test_doctor_finds_a_missing_program(tmp_path):
    site = Site.create(tmp_path / "site", {"urls": ["mqtt://127.0.0.1:1"]})
    [path] = site.enroll("supplier", ["acme"], {"handlers": {"checksum": ["sha265sum"]}})
    async with contextlib.aclosing(examine(load_config(path))) as findings:
        _, finding = await anext(findings), await anext(findings)
    assert finding.verdict == "failed" and "sha265sum" in finding.detail
