"""A systemd unit for agents, or for a site's broker or portal."""

import pwd
import sys
from collections.abc import Sequence
from pathlib import Path

from hushmatch.agents.config.base import AgentConfig
from hushmatch.agents.config.file import load_config
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.offloading.supplier.config import SupplierConfig
from hushmatch.agents.site import Site
from hushmatch.broker import low_ports

UNIT = """\
# Save as /etc/systemd/system/{name}.service, then run: sudo systemctl enable --now {name}
[Unit]
Description=hushmatch {description}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart={command}
WorkingDirectory=-{folder}
User={user}
Restart=always
RestartSec=2
# Only the agent is signalled, so that its workers can finish their tasks.
KillMode=mixed
TimeoutStopSec=75
# A worker that runs out of memory fails its own tasks, and stops nothing else.
OOMPolicy=continue
LimitNOFILE=262144
UMask=0077
ReadWritePaths={writable}
ProtectSystem=strict
ProtectHome=read-only
PrivateTmp={private_tmp}
NoNewPrivileges=yes
CapabilityBoundingSet={capabilities}
AmbientCapabilities={granted}
RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX AF_NETLINK{families}
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
LockPersonality=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectProc=invisible
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM
{devices}
[Install]
WantedBy=multi-user.target
"""

NO_DEVICES = "PrivateDevices=yes\nProtectClock=yes\nProtectKernelModules=yes\nProtectKernelTunables=yes\n"
SENSORS = """\
# Your code may use GPUs, cameras and sensors. If it does not, add PrivateDevices=yes and ProtectKernelTunables=yes.
# Libraries keep downloaded models here.
ReadWritePaths={cache}
"""
DROP_ROOT = "CAP_SETUID CAP_SETGID CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER"
MANAGE_BROKER = "CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_KILL"


def unit(paths: Sequence[Path]) -> str:
    """It runs as the owner of the first file, and may write only where its agents keep their stores.

    It starts in the current folder, so that it finds the same modules as `hushmatch run` would here.
    """
    paths = [path.resolve() for path in paths]
    if paths[0].is_dir():
        site = Site(paths[0])
        name, arguments, writable = "broker", ["broker", str(paths[0])], [site.folder]
        senses, ports = False, [address.port for address in site.config.broker.addresses]
    else:
        configs = [load_config(path) for path in paths]
        name, arguments = "-".join(config.name for config in configs[:3]), ["run", *map(str, paths)]
        writable = [folder for config in configs for folder in _written(config)]
        senses = any(config.role not in ("manager", "platform") for config in configs)
        ports = [plan.port for c in configs if isinstance(c, SupplierConfig) and (plan := c.edge_plan())]
    return _unit(name, arguments, paths, writable, ports, senses, DROP_ROOT if ports else "")


def portal_unit(site: Path, port: int, options: Sequence[str]) -> str:
    """As root, it must be able to write the broker's files and signal it, though they are another user's."""
    site = site.resolve()
    return _unit("portal", ["portal", str(site), *options], [site], [site], [port], False, MANAGE_BROKER)


def _unit(
    name: str,
    arguments: Sequence[str],
    paths: Sequence[Path],
    writable: Sequence[Path],
    ports: Sequence[int],
    senses: bool,
    as_root: str,
) -> str:
    owner = paths[0].stat().st_uid
    to_listen = [low_ports.CAPABILITY] if low_ports.among(ports) else []
    account = next((account for account in pwd.getpwall() if account.pw_uid == owner), None)
    cache = _quoted(f"-{account.pw_dir if account else ''}/.cache")
    in_tmp = any(
        path.is_relative_to(tmp)
        for path in (*paths, *writable, Path(sys.executable), Path.cwd())
        for tmp in ("/tmp", "/var/tmp")
    )
    return UNIT.format(
        name=f"hushmatch-{name}",
        description=name,
        command=" ".join(
            _quoted(word).replace("$", "$$") for word in (sys.executable, "-m", "hushmatch.cli", *arguments)
        ),
        folder=_printable(f"{Path.cwd()}/").replace("%", "%%"),
        user=account.pw_name if account else owner,
        writable=" ".join(_quoted(str(folder)) for folder in dict.fromkeys(writable)),
        private_tmp="no\nReadWritePaths=/tmp" if in_tmp else "yes",
        capabilities=" ".join([as_root] * bool(as_root and owner == 0) + to_listen),
        granted=" ".join(to_listen if owner else []),
        families=" AF_BLUETOOTH AF_CAN" * senses,
        devices=SENSORS.format(cache=cache) if senses else NO_DEVICES,
    )


def _written(config: AgentConfig) -> list[Path]:
    files = [config.source.resolve(), config.store, getattr(config, "log", None), getattr(config, "output", None)]
    return [(file if file.is_dir() else file.parent).resolve() for file in files if file]


def _printable(word: str) -> str:
    if not word.isprintable():
        raise ConfigError(f"a unit cannot name {word!r}; move it to a path with no control characters")
    return word


def _quoted(word: str) -> str:
    return '"' + _printable(word).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
