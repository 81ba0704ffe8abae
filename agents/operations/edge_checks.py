"""`doctor`'s checks of a supplier's edge, and of the edges in a direct device's stored passes."""

from collections.abc import Iterator
from dataclasses import replace

from hushmatch.agents.config.base import AgentConfig
from hushmatch.agents.offloading.device.config import DeviceConfig
from hushmatch.agents.offloading.device.passes import stored_edges
from hushmatch.agents.offloading.supplier.config import SupplierConfig
from hushmatch.agents.operations.findings import Finding, check_dates, reach
from hushmatch.broker import certificates, mosquitto
from hushmatch.broker.edge import EdgePlan
from hushmatch.broker.edge_mosquitto import require_free
from hushmatch.broker.settings import Address, BrokerSettings
from hushmatch.protocol.errors import HushmatchError

RENEW = "put this config in SITE/agents, run `hushmatch renew SITE NAME`, and copy it here again"
CHECKED_EDGES = 8


def examine_edges(config: AgentConfig) -> list[Finding]:
    if isinstance(config, SupplierConfig) and (plan := config.edge_plan()):
        return [replace(finding, check="edge") for finding in _own_edge(plan)]
    if isinstance(config, DeviceConfig) and config.direct:
        return [replace(finding, check="edge") for finding in _known_edges(config)]
    return []


def _own_edge(plan: EdgePlan) -> Iterator[Finding]:
    try:
        yield Finding("", "ok", f"Mosquitto is at {mosquitto.find_program()}")
    except HushmatchError:
        yield Finding("", "failed", "Mosquitto is not installed", mosquitto.INSTALL)
    if plan.tls:
        yield check_dates(plan.tls.certificate)
        if not certificates.names_host(plan.tls.certificate, plan.address.host):
            yield Finding("", "failed", f"its certificate does not name {plan.address.host}", RENEW)
            return
    try:
        require_free(plan)
    except HushmatchError as error:
        yield _listener(plan, error)
    else:
        yield Finding("", "ok", f"port {plan.port} is free here, and the edge opens when the supplier runs")


def _listener(plan: EdgePlan, taken: HushmatchError) -> Finding:
    """Something has the port, and it may be this supplier's own edge."""
    if not plan.tls:
        return Finding("", "warning", f"port {plan.port} is in use", "that is right only if this supplier is running")
    settings = BrokerSettings(urls=[str(plan.address)], ca=plan.tls.ca)
    found = reach(plan.address, settings, "the supplier", expected=plan.tls.certificate)[-1]
    if found.verdict == "ok":
        return Finding("", "ok", f"{plan.address} answers, with this supplier's certificate")
    if found.check == "tls":
        cause, fix = str(taken).split("; ", 1)
        return Finding("", "failed", f"{cause} ({found.detail})", f"{fix}; if this supplier is running, restart it")
    return replace(found, fix=f"devices must reach {plan.address}; check `edge`, DNS and the firewall")


def _known_edges(config: DeviceConfig) -> Iterator[Finding]:
    if config.edge_tls:
        yield check_dates(config.edge_tls.certificate)
    known = stored_edges(config)
    edges = {supplier.name: url for supplier, url in known.items() if config.trusts(supplier)}
    if known and not edges:
        names = ", ".join(supplier.name for supplier in known)
        yield Finding(
            "",
            "warning",
            "its config allows none of the edges that it knows",
            f"those are {names}'s; check `direct` and `block`",
        )
    elif not edges:
        yield Finding(
            "",
            "warning",
            "it knows of no edge that it may use",
            "it learns of them when it offloads; enroll a supplier with --edge",
        )
    for name, url in list(edges.items())[:CHECKED_EDGES]:
        if not (settings := config.edge_settings(url)):
            yield Finding(
                "",
                "failed",
                f"{name}'s edge, {url!a}, is not encrypted, or this device has no certificate for it",
                RENEW,
            )
        elif (found := reach(Address.parse(url), settings, name)[-1]).verdict == "ok":
            yield Finding("", "ok", f"{name} answers at {Address.parse(url)}")
        else:  # A device that moves is often out of some edge's reach.
            yield Finding(
                "",
                "warning",
                f"{name}: {found.detail}",
                f"if it should be in reach, run `hushmatch doctor` on {name}'s config there",
            )
