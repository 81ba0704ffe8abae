"""Joining and renewing, with real commands and a real broker."""

import http.client
import socket
import ssl
import subprocess

from rig import HUB, cli, cli_json, need, wait_until

from hushmatch.agents.config.file import load_config
from hushmatch.agents.site import Site
from hushmatch.broker import certificates
from hushmatch.broker.embedded import free_port
from hushmatch.broker.files import write_private
from hushmatch.broker.settings import Address


def start_portal(processes, site, *options, command=None):
    arguments = "portal", site.folder, "--port", 0, *options
    portal = processes.start(*command, *arguments) if command else processes.hushmatch(*arguments)
    wait_until(lambda: "The portal is at" in portal.log.read_text(), 60)
    return portal


def invite(site, *arguments):
    return cli("invite", site.folder, *arguments).out.splitlines()[-1]


def test_a_device_in_another_namespace_joins_with_one_command_and_offloads(processes, network):
    _, on = network

    def run(host, *arguments, **options):
        return subprocess.run([*on(host), *map(str, arguments)], capture_output=True, text=True, **options)

    run("hub", "init", processes.folder / "site", "--broker", f"mqtts://{HUB}:8883", check=True)
    site, pi = Site(processes.folder / "site"), processes.folder / "pi"
    processes.start(*on("hub"), "broker", site.folder)
    processes.start(
        *on("hub"), "run", site.path("manager"), *site.enroll("supplier", ["acme"], {"handlers": {"echo": ["cat"]}})
    )
    private = start_portal(processes, site, command=on("hub"))
    refused = run("pi", "join", invite(site, "device").replace("127.0.0.1", HUB), "pi-1", "--folder", pi)
    assert refused.returncode == 1 and "cannot be reached" in refused.stderr
    processes.kill(private)
    portal = start_portal(processes, site, "--host", "0.0.0.0", command=on("hub"))
    joined = run("pi", "join", link := invite(site, "device", "--direct"), "pi-1", "--folder", pi)
    assert "sets direct = true" in joined.stdout, joined.stderr
    assert run("pi", "offload", pi / "pi-1.toml", "echo", input="hello").stdout == "hello"
    assert "used up" in run("pi", "join", link, "pi-2", "--folder", pi).stderr
    assert "pi-1 has joined" in portal.log.read_text()
    assert not any(link[-28:-6] in process.log.read_text() for process in processes.started)


def test_links_are_listed_and_withdrawn_over_https_and_a_flood_is_slowed(processes):
    site = processes.site(scheme="mqtts")
    key, public = certificates.new_key()
    (pem := processes.folder / "web.pem").write_text(
        site.broker.authority.issue("web", public, hosts=["localhost"]) + key
    )
    start_portal(processes, site, "--certificate-file", pem)
    link = invite(site, "seller", "--uses", 3, "--where", "district=Zürich")
    assert link.startswith("https://localhost:")
    joined = cli("join", "-", "ann", "--collector", "load=uptime", stdin=link.encode(), cwd=processes.folder)
    assert "Zürich" in joined.out and load_config(processes.folder / "ann.toml").where == {"district": ["Zürich"]}
    [listed] = cli_json("invitations", site.folder)
    assert (listed["used"], listed["uses"], listed["state"]) == (1, 3, "open")
    assert "stay: ann" in cli("withdraw", site.folder, listed["id"]).out
    assert "withdrawn" in cli("join", link, "bob", ok=False, cwd=processes.folder).err
    assert "withdrawn" in cli("invitations", site.folder).out

    def post(body):
        web.request("POST", "/join", body)
        (response := web.getresponse()).read()
        return response.status

    web = http.client.HTTPSConnection(
        link.split("/")[2], context=load_config(site.path("manager")).broker.tls_context()
    )
    assert post(bytes(5000)) == 400
    statuses = [post(b"junk") for _ in range(400)]
    assert statuses[:100] == [400] * 100 and 429 in statuses


def test_the_portals_unit_is_accepted_by_systemd(tmp_path):
    site = Site.create(tmp_path / "site", {"urls": ["mqtts://127.0.0.1:8883"]})
    text = cli("portal", site.folder, "--host", "0.0.0.0", "--port", 443, "--service").out
    (unit := tmp_path / "portal.service").write_text(text)
    assert subprocess.run([need("systemd-analyze"), "verify", unit]).returncode == 0
    assert '"--host=0.0.0.0"' in text and f'ReadWritePaths="{site.folder}"' in text


def test_running_agents_renew_their_certificates_and_use_them(processes):
    site = processes.site(scheme="mqtts")
    [acme] = site.enroll(
        "supplier", ["acme"], {"handlers": {"echo": ["cat"]}, "edge": f"mqtts://127.0.0.1:{free_port()}"}
    )
    [pi] = site.enroll("device", ["pi"], {"direct": True})
    site.renew(days=3)
    old = [load_config(acme).broker.certificate, load_config(acme).edge_tls.certificate]
    acme = acme.rename(processes.folder / "acme.toml")
    acme.write_text("# An owner's note\n" + acme.read_text())
    acme.chmod(0o640)
    portal = start_portal(processes, site)
    wait_until(lambda: "certificate of the broker" in portal.log.read_text(), 30)
    running = processes.hushmatch("run", site.path("manager"), site.path("platform"), acme, pi)
    wait_until(lambda: running.log.read_text().count("has renewed its certificate") == 5, 60)
    assert not any(certificate in acme.read_text() for certificate in old)
    assert acme.read_text().startswith("# An owner's note") and acme.stat().st_mode & 0o777 == 0o640
    wait_until(lambda: not cli_json("status", site.folder)["warnings"])

    processes.kill(site.process)  # The new broker takes none of the old certificates.
    write_private(site.broker.folder / "revoked.crl", site.broker.revocation_list(list(map(certificates.serial, old))))
    broker = processes.start(need("mosquitto"), "-c", "mosquitto.conf", cwd=site.broker.folder)
    wait_until(lambda: "u'acme-" in broker.log.read_text(), 60)
    edge = Address.parse(load_config(acme).edge)
    with load_config(pi).broker.tls_context().wrap_socket(socket.socket(), server_hostname=edge.host) as connection:
        connection.connect((edge.host, edge.port))
        assert connection.getpeercert(True) == ssl.PEM_cert_to_DER_cert(load_config(acme).edge_tls.certificate)
    site.revoke(["acme"])
    listed = certificates.revoked_serials((site.broker.folder / "revoked.crl").read_text())
    assert certificates.serial(load_config(acme).broker.certificate) in listed
