import asyncio
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from rig import HUSHMATCH, ROOT, cli, cli_json, listening, need, need_root, wait_until

from hushmatch.agents.config.file import load_config
from hushmatch.agents.site import Site
from hushmatch.broker import certificates
from hushmatch.broker.embedded import free_port
from hushmatch.broker.inbox import attach
from hushmatch.broker.mosquitto import find_program
from hushmatch.broker.mqtt import MqttLink


def findings(config, **options):
    return {(c["check"], c["verdict"]): c["fix"] for c in cli_json("doctor", config, **options)["checks"]}


def serve(processes, site, *options, zone="main"):
    cli("enroll", site.folder, "supplier", f"acme-{zone}", "--handler", "echo=cat", "--zone", zone, *options)
    return processes.hushmatch(
        "run", site.path("manager", zone), site.path("platform", zone), site.path(f"acme-{zone}")
    )


def offloads(config, task=b"hello", **options):
    return cli("offload", config, "echo", stdin=task, **options).stdout == task


@pytest.mark.parametrize("scheme", ["mqtts", "wss"])
def test_strangers_are_kept_out_and_enrolling_and_revoking_work_on_a_running_site(processes, scheme):
    site = processes.site(scheme=scheme)
    running = serve(processes, site)
    report = cli_json("conformance", "broker", site.config.broker.urls[0], "--site", site.folder)
    assert report["counts"] == {"passed": 7, "failed": 0, "not tested": 0} and site.zones() == ["main"]
    assert psutil.Process(site.process.pid).uids().real != 0

    cli("enroll", site.folder, "device", "pi")
    (home := processes.folder / "elsewhere").mkdir()
    device = shutil.copy(site.path("pi"), home)
    assert offloads(device, os.urandom(3_000_000))
    assert {verdict for _, verdict in findings(device)} == {"ok"}
    cli("revoke", site.folder, "pi")
    assert "enroll" in " ".join(findings(device, ok=False).values())
    assert "BrokerUnreachable" in cli("offload", device, "echo", "--deadline", 2, ok=False).err
    cli("enroll", site.folder, "device", "pi")
    assert offloads(site.path("pi")) and "lost its broker" not in running.log.read_text()


async def test_no_role_reads_or_writes_beyond_its_own_topics_or_zone(processes):
    site = processes.site(scheme="mqtts")
    site.add_zone("east")
    paths = [site.enroll(role, [f"a-{role}"])[0] for role in ("device", "supplier", "buyer", "seller", "agent")]
    paths += [
        *site.enroll("supplier", ["eastern"], zone="east"),
        *site.enroll("agent", ["eastern-agent"], zone="east"),
        *map(site.path, ("manager", "platform", "operator")),
        site.path("manager", "east"),
    ]
    configs = [load_config(path) for path in paths]
    topics = {
        config.topics().to(to): config
        for config in configs
        for to in ("_offloading", "_trading", *(c.topics().name for c in configs))
    }
    everyone = asyncio.Barrier(len(configs))

    async def until_it_echoes(config, inbox, heard):
        """The broker keeps one client's messages in order, so by then it has passed on all that came before."""
        token = config.broker.certificate.encode() + b"%d" % len(heard)
        while (config.topics().probe, token) not in heard:
            inbox.publish(config.topics().probe, token)
            heard += filter(None, [await inbox.next(0.1)])
        await everyone.wait()

    async def try_everything(config):
        async with attach(MqttLink(config.broker), ["#"]) as inbox:
            await until_it_echoes(config, inbox, heard := [])
            for topic in topics:
                inbox.publish(topic, config.broker.certificate.encode())
            for _ in range(2):  # Once all have been sent, and once more for all to arrive.
                await until_it_echoes(config, inbox, heard)
            return heard

    for reader, heard in zip(configs, await asyncio.gather(*map(try_everything, configs)), strict=True):
        me = reader.topics()
        assert all(payload.decode().startswith(topics[topic].broker.certificate) for topic, payload in heard)
        assert {topic.split("/")[4] == "agent" for topic, _ in heard} == {me.role == "agent"}
        rounds = {"supplier": "_offloading", "buyer": "_trading", "seller": "_trading"}.get(me.role, me.name)
        assert {tuple(topic.split("/")[2:4]) for topic, _ in heard} == {(me.zone, me.name), (me.zone, rounds)}


def test_a_key_made_on_the_device_never_travels(processes):
    site = processes.site(scheme="mqtts")
    serve(processes, site)
    (home := processes.folder / "pi").mkdir()
    cli("request", "pi", cwd=home)
    cli("enroll", site.folder, "device", "pi", "--request", home / "pi.request")
    assert not re.search(
        "sign_seed|box_secret|PRIVATE", site.path("pi").read_text() + (home / "pi.request").read_text()
    )
    assert offloads(shutil.copy(site.path("pi"), home))
    assert "used before" in cli("enroll", site.folder, "device", "twin", "--request", home / "pi.request", ok=False).err


def test_status_warns_before_certificates_expire_and_renewal_keeps_edits(processes):
    site = processes.site(scheme="mqtts")
    serve(processes, site)
    [device] = site.enroll("device", ["pi"])
    device.write_text("# my note\n" + device.read_text())
    cli("renew", site.folder, "--days", 10)
    wait_until(lambda: cli("status", site.folder, ok=None).returncode == 0)
    assert "the certificate of the broker expires" in cli("status", site.folder).out
    assert "renew" in findings(device)["clock", "warning"]
    cli("renew", site.folder)
    assert cli_json("status", site.folder)["warnings"] == []
    assert device.read_text().startswith("# my note") and offloads(device)


def test_doctor_names_each_fix(processes):
    site = processes.site(scheme="mqtts")
    [device] = site.enroll("device", ["pi"])
    text, port = device.read_text(), site.config.broker.addresses[0].port
    assert "hushmatch run" in findings(device, ok=False)["round trip", "failed"]
    other_authority = certificates.Authority.create("other").certificate
    for old, new, check, fix in (
        (f":{port}", f":{free_port()}", "port", "hushmatch broker"),
        ("127.0.0.1", "a..b", "name", "IP address"),
        (site.broker.authority.certificate, other_authority, "tls", "not the broker"),
        ('prefix = "', 'prefix = "wrong/', "access", "prefix"),
    ):
        device.write_text(text.replace(old, new))
        assert fix in findings(device, ok=False)[check, "failed"]
    device.write_text(text)
    key, public = certificates.new_key()
    (site.broker.folder / "broker.key").write_text(key)
    (site.broker.folder / "broker.crt").write_text(
        site.broker.authority.issue("broker", public, hosts=["elsewhere.example"])
    )
    site.refresh()
    assert "add 127.0.0.1 to `hosts`" in wait_until(lambda: findings(device, ok=False).get(("tls", "failed")))


@pytest.mark.parametrize("scheme", ["mqtts", "wss"])
def test_a_broker_of_ones_own_with_a_password_an_authority_and_a_prefix(processes, scheme):
    folder, authority, (key, public) = processes.folder, certificates.Authority.create("theirs"), certificates.new_key()
    files = {
        "ca.crt": authority.certificate,
        "tls.key": key,
        "tls.crt": authority.issue("b", public, hosts=["127.0.0.1"]),
        "password": "s3cret\r\n",
    }
    for name, content in (files | {"acl": "", "wrong": "guess"}).items():
        (folder / name).write_text(content)
    subprocess.run([need("mosquitto_passwd"), "-c", "-b", folder / "users", "me", "s3cret"], check=True)
    port = free_port()
    access = [f"password_file {folder}/users", f"acl_file {folder}/acl", "set_tcp_nodelay true"]
    listener = [f"listener {port} 127.0.0.1", "socket_domain ipv4", "protocol websockets" * (scheme == "wss")]
    processes.mosquitto(*access, *listener, f"certfile {folder}/tls.crt", f"keyfile {folder}/tls.key")
    broker, url = processes.started[-1], f"{scheme}://127.0.0.1:{port}"
    login = [
        "--username",
        "me",
        "--password-file",
        folder / "password",
        "--ca-file",
        folder / "ca.crt",
        "--prefix",
        "team/edge",
    ]
    assert "acl" in cli("init", folder / "site", "--broker", url, *login).out
    site = Site(folder / "site")
    [device] = site.enroll("device", ["pi"])
    assert "acl" in findings(device, ok=False)["access", "failed"]
    shutil.copy(site.broker.folder / "acl", folder / "acl")
    broker.send_signal(1)
    serve(processes, site)
    assert offloads(device) and ("round trip", "ok") in findings(device)
    assert cli_json("conformance", "broker", url, *login)["counts"]["passed"] == 6
    cli("conformance", "agent", "platform", "--broker", url, *login, "--", *HUSHMATCH, "run")
    device.write_text(device.read_text().replace(str(folder / "password"), str(folder / "wrong")))
    assert "password_file" in findings(device, ok=False)["login", "failed"]


def test_zones_share_a_broker_and_nothing_else(processes):
    site = processes.site(scheme="mqtts")
    cli("zone", site.folder, "east")
    cli("enroll", site.folder, "device", "western")
    cli("enroll", site.folder, "device", "eastern", "--zone", "east")
    serve(processes, site, zone="east")
    processes.hushmatch("run", site.path("manager"))
    assert offloads(site.path("eastern"))
    assert "UnknownKind" in cli("offload", site.path("western"), "echo", "--deadline", 3, ok=False).err
    logs = cli_json("audit", "rounds", site.folder)["logs"]
    assert {(log["zone"], log["coordinator"]) for log in logs if log["last_round"]} == {("east", "manager")}


def test_the_broker_runs_for_a_user_who_is_not_root_and_says_how_to_install_mosquitto(processes, monkeypatch):
    need_root()
    with tempfile.TemporaryDirectory() as folder:
        site = Site.create(Path(folder, "site"), {"urls": [f"mqtts://127.0.0.1:{(port := free_port())}"]})
        subprocess.run(["chown", "-R", "nobody", folder], check=True)
        # Python may be installed where only root can read it, so everything is imported before the user changes.
        as_nobody = (
            "import os, encodings.idna, encodings.utf_8_sig, hushmatch.agents.site; from "
            "hushmatch.cli.main import main; import "
            "resource, tomllib._re, urllib.request; os.setuid(65534); main()"
        )
        processes.start(sys.executable, "-c", as_nobody, "broker", site.folder, cwd=folder)
        wait_until(lambda: listening(port))
        assert ("access", "ok") in findings(site.enroll("device", ["pi"])[0], ok=False)
        assert "already running" in cli("broker", site.folder, ok=False).err
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(Exception, match="apt install mosquitto"):
        find_program()


def test_systemd_accepts_the_units_whatever_the_folder_is_called(tmp_path):
    site = Site.create(tmp_path / 'my "site" 100%h $HOME', {"urls": ["mqtts://127.0.0.1:8883"]})
    for number, arguments in enumerate(
        [site.enroll("device", ["pi"]), [site.path("manager"), site.path("platform")], [site.folder]]
    ):
        (unit := tmp_path / f"unit{number}.service").write_text(text := cli("service", *arguments, cwd=site.folder).out)
        checked = subprocess.run([need("systemd-analyze"), "verify", unit], capture_output=True, text=True)
        assert (checked.returncode, unit.name in checked.stderr) == (0, False), checked.stderr
        assert 'my \\"site\\" 100%%h $$HOME' in text and "ProtectSystem=strict" in text
        assert f'WorkingDirectory=-{tmp_path}/my "site" 100%%h $HOME/\n' in text


@pytest.mark.parametrize("page", ["README.md", "docs/deploy.md", "docs/joining.md"])
def test_the_commands_in_the_docs_work(processes, page):
    """Runs each `sh` block that is not marked otherwise, in one shell, with a broker on loopback."""
    need("mosquitto")
    blocks = re.findall(r"(?s)(?<!<!-- not run -->\n)```sh\n(.*?)```", (ROOT / page).read_text())
    assert blocks and processes.shell("\n".join(blocks)).wait(240) == 0
