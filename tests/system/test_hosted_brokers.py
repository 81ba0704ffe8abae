"""Stand-ins for other people's brokers: size limits, client certificates, ALPN, and home-made authorities."""

import asyncio
import contextlib
import shlex
import shutil
import signal
import ssl
import subprocess
import tomllib

import pytest
from rig import cli, cli_json, need, wait_until

from hushmatch.agents.config.file import load_config
from hushmatch.agents.operations.findings import reach
from hushmatch.agents.site import Site
from hushmatch.broker.settings import BrokerSettings


def findings(config, *options, ok=None):
    checks = cli_json("doctor", config, *options, ok=ok)["checks"]
    return {(check["check"], check["verdict"]): f"{check['detail']}: {check['fix']}" for check in checks}


def openssl(folder, command):
    subprocess.run([need("openssl"), *shlex.split(command)], cwd=folder, check=True, capture_output=True)


def authority(folder, name):
    """This and `certify` follow `man mosquitto-tls`, which gives no key usage and no alternative names."""
    openssl(
        folder, f"req -new -x509 -days 99 -extensions v3_ca -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt"
    )


def certify(folder, name, signer="ca", common_name=None):
    openssl(folder, f"req -new -nodes -utf8 -subj '/CN={common_name or name}' -keyout {name}.key -out {name}.csr")
    openssl(
        folder,
        f"x509 -req -in {name}.csr -CA {signer}.crt -CAkey {signer}.key -CAcreateserial -out {name}.crt -days 99",
    )


@pytest.fixture
def folder(tmp_path):
    authority(tmp_path, "ca")
    for name in ("localhost", "fleet"):
        certify(tmp_path, name)
    return tmp_path


def shown(folder, name):
    return ["--certificate-file", folder / f"{name}.crt", "--key-file", folder / f"{name}.key"]


def tls_listener(folder, name="localhost"):
    return [f"certfile {folder}/{name}.crt", f"keyfile {folder}/{name}.key", "set_tcp_nodelay true"]


def wanting_certificates(processes, folder, *lines):
    """The port of a Mosquitto that knows each client by its certificate, and takes its rules from `folder`/acl."""
    (acl := folder / "acl").touch()
    rules = [f"cafile {folder}/ca.crt", "require_certificate true", "use_identity_as_username true", f"acl_file {acl}"]
    return processes.mosquitto(*tls_listener(folder), *rules, *lines)


def paste_rules(processes, site):
    shutil.copy(site.broker.folder / "acl", processes.folder / "acl")
    processes.started[0].send_signal(signal.SIGHUP)
    wait_until(lambda: "Reloading" in processes.started[0].log.read_text())


@pytest.mark.parametrize("setting", ["max_packet_size", "message_size_limit"])
def test_doctor_finds_the_size_limit_and_init_writes_it_into_every_config(processes, tmp_path, setting):
    url = f"mqtt://127.0.0.1:{processes.mosquitto('allow_anonymous true', f'{setting} 131072')}"
    cli("init", tmp_path / "default", "--broker", url)
    manager = Site(tmp_path / "default").path("manager")
    problem = findings(manager, ok=False)["size", "failed"]
    assert "max_message_bytes = 131072" in problem and setting in problem
    assert ("size", "ok") in findings(manager, "--max-message-bytes", "131072", ok=True)

    cli("init", tmp_path / "site", "--broker", url, "--max-message-bytes", "128KiB")
    site = Site(tmp_path / "site")
    for path in (site.path("manager"), *site.enroll("device", ["pi"])):
        assert tomllib.loads(path.read_text())["broker"]["max_message_bytes"] == 131_072
        assert ("size", "ok") in findings(path)


def test_a_mosquitto_that_wants_client_certificates(processes, folder):
    (folder / "acl").write_text("user fleet\ntopic readwrite kit/#\n")
    url = f"mqtts://localhost:{wanting_certificates(processes, folder)}"
    trust = ["--ca-file", folder / "ca.crt"]
    cli("conformance", "broker", url, "--prefix", "kit", *trust, ok=False)
    cli("conformance", "broker", url, "--prefix", "kit", *trust, *shown(folder, "fleet"))

    assert "acl" in cli("init", folder / "site", "--broker", url, *trust, *shown(folder, "fleet")).out
    site = Site(folder / "site")
    certify(folder, "pi")
    (both := folder / "pi.pem").write_text((folder / "pi.crt").read_text() + (folder / "pi.key").read_text())
    cli("request", "pi", "--folder", site.folder / "agents")
    cli(
        "enroll",
        site.folder,
        "device",
        "pi",
        "--certificate-file",
        both,
        "--request",
        site.folder / "agents/pi.request",
    )
    cli("enroll", site.folder, "supplier", "acme", "--handler", "echo=cat")
    paste_rules(processes, site)
    processes.hushmatch("run", site.path("manager"), site.path("acme"))
    assert cli("offload", site.path("pi"), "echo", stdin=b"hello").stdout == b"hello"
    assert {verdict for _, verdict in findings(site.path("pi"))} == {"ok"}

    authority(folder, "stranger")
    assert "certificate_file" in findings(site.path("pi"), *shown(folder, "stranger"))["login", "failed"]
    both.unlink()
    assert str(both) in findings(site.path("pi"))["files", "failed"]


@pytest.mark.parametrize("common_name", ["fleet", "Our fleet"])
def test_a_shared_certificate_lets_newcomers_in_with_no_new_rules(processes, folder, common_name):
    certify(folder, "fleet", common_name=common_name)
    url = f"mqtts://localhost:{wanting_certificates(processes, folder)}"
    cli("init", folder / "site", "--broker", url, "--ca-file", folder / "ca.crt", *shown(folder, "fleet"))
    paste_rules(processes, site := Site(folder / "site"))
    findings(*site.enroll("agent", ["newcomer"]), ok=True)
    (folder / "fleet.crt").unlink()
    cli("revoke", site.folder, "newcomer")


@pytest.mark.parametrize("common_name", ["pi", "Zoë Smith (van #2)"])
@pytest.mark.parametrize("shared", ["certificate", "password"])
def test_an_agent_with_its_own_certificate_gets_rules_in_that_name(processes, folder, shared, common_name):
    (password := folder / "password").write_text("secret")
    login = shown(folder, "fleet") if shared == "certificate" else ["--username", "me", "--password-file", password]
    url = f"mqtts://localhost:{wanting_certificates(processes, folder)}"
    cli("init", folder / "site", "--broker", url, "--ca-file", folder / "ca.crt", *login)
    certify(folder, "pi", common_name=common_name)
    cli("enroll", folder / "site", "agent", "pi", *shown(folder, "pi"))
    paste_rules(processes, site := Site(folder / "site"))
    password.unlink()
    assert {verdict for _, verdict in findings(site.path("pi"))} == {"ok"}


def test_a_name_that_access_rules_cannot_hold_is_refused(folder):
    start = ["init", folder / "site", "--broker", "mqtts://localhost:1"]
    certify(folder, "odd", common_name="a\ntopic readwrite #")
    refused = (shown(folder, "odd"), ["--username", "me "])
    for login in refused:
        assert "access rules cannot" in cli(*start, *login, ok=False).err and not (folder / "site").exists()
    cli(*start, "--username", "Jo Smith")
    for login in refused:
        assert "access rules cannot" in cli("enroll", folder / "site", "device", "pi", *login, ok=False).err
    cli("enroll", folder / "site", "device", "pi", *shown(folder, "odd"), "--username", "pi")

    cli("init", folder / "ours", "--broker", "mqtts://localhost:1")
    assert "space" in cli("enroll", folder / "ours", "device", "pi", "--username", "hushmatch rules", ok=False).err


def test_only_certificates_are_copied_from_an_authority_s_file(processes, folder):
    authority(folder, "other")
    other, key, ours = ((folder / name).read_text() for name in ("other.crt", "ca.key", "ca.crt"))
    (bundle := folder / "bundle.pem").write_text(f"# Zürich\n{other}{key}{ours}", "latin-1", newline="\r\n")
    url = f"mqtts://localhost:{processes.mosquitto(*tls_listener(folder), 'allow_anonymous true')}"
    cli("init", folder / "site", "--broker", url, "--ca-file", bundle)
    [path] = Site(folder / "site").enroll("agent", ["pi"])
    assert load_config(path).broker.ca == other + ours
    findings(path, ok=True)


@pytest.mark.parametrize("scheme", ["mqtts", "wss"])
def test_a_javascript_agent_shows_its_certificate(js, processes, folder, scheme):
    websocket = ["protocol websockets", "socket_domain ipv4", f"listener 0 {folder}/unused.sock"] * (scheme == "wss")
    url = f"{scheme}://localhost:{wanting_certificates(processes, folder, *websocket)}"
    cli("init", folder / "site", "--broker", url, "--ca-file", folder / "ca.crt", *shown(folder, "fleet"))
    site = Site(folder / "site")
    certify(folder, "pi")
    (both := folder / "pi.pem").write_text((folder / "pi.key").read_text() + (folder / "pi.crt").read_text())
    devices = site.enroll("device", ["two-files"])
    devices += site.enroll("device", ["one-file"], login={"certificate_file": str(both)})
    paste_rules(processes, site)
    assert_javascript_offloads(js, processes, site, *devices)


def assert_javascript_offloads(js, processes, site, *devices):
    [supplier] = site.enroll("supplier", ["acme"], {"handlers": {"echo": ["cat"]}})
    processes.hushmatch("run", site.path("manager"), supplier)
    for device in devices:
        assert subprocess.check_output(["node", js / "device.js", device, "echo"], input=b"hi", timeout=40) == b"hi"


def test_unusable_certificates_are_refused_before_anything_is_written(folder):
    openssl(folder, "pkey -in fleet.key -des3 -passout pass:secret -out locked.key")
    openssl(folder, "x509 -in ca.crt -trustout -out trusted.crt")
    start = ["init", folder / "site", "--broker", "mqtts://localhost:1"]
    for options, cause in (
        (["--certificate-file", "fleet.crt", "--key-file", "locked.key"], "has a passphrase"),
        (["--certificate-file", "fleet.crt", "--key-file", "ca.key"], "not a certificate and its own key"),
        (["--certificate-file", "fleet.crt"], "no key_file"),
        (["--ca-file", "ca.key"], "no authority's certificate"),
        (["--ca-file", "trusted.crt"], "BEGIN CERTIFICATE"),
        (["--max-message-bytes", "lots"], "128KiB"),
    ):
        assert cause in cli(*start, *options, cwd=folder, ok=False).err and not (folder / "site").exists()
    cli(*start)
    assert "issues its own" in cli("enroll", folder / "site", "device", "pi", *shown(folder, "fleet"), ok=False).err


@contextlib.asynccontextmanager
async def alpn_front(folder, protocol, broker_port):
    """Ends TLS, and passes on only the clients that offer this protocol."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "localhost.crt", folder / "localhost.key")
    context.set_alpn_protocols([protocol])

    async def carry(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()

    async def serve(reader, writer):
        with contextlib.closing(writer):
            if writer.get_extra_info("ssl_object").selected_alpn_protocol() == protocol:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", broker_port)
                await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)) as server:
        yield server.sockets[0].getsockname()[1]


async def test_a_broker_that_wants_alpn(processes, folder):
    def as_a_user(url):
        trust, alpn = ["--ca-file", folder / "ca.crt"], ["--alpn", "x-amzn-mqtt-ca"]
        assert "ALPN" in cli("conformance", "broker", url, *trust, ok=False).out
        cli("conformance", "broker", url, *trust, *alpn)
        cli("init", folder / "with", "--broker", url, *trust, *alpn)
        findings(Site(folder / "with").path("manager"), ok=True)
        cli("init", folder / "without", "--broker", url, *trust)
        site = Site(folder / "without")
        assert "alpn" in findings(site.path("manager"))["login", "failed"]
        findings(site.path("manager"), *alpn, ok=True)
        cli("enroll", site.folder, "agent", "own", *alpn)
        findings(site.path("own"), ok=True)

    broker_port = processes.mosquitto("allow_anonymous true", "set_tcp_nodelay true")
    async with alpn_front(folder, "x-amzn-mqtt-ca", broker_port) as port:
        await asyncio.to_thread(as_a_user, f"mqtts://localhost:{port}")


async def test_a_javascript_agent_offers_alpn(js, processes, folder):
    async with alpn_front(folder, "mqtt", processes.mosquitto("allow_anonymous true")) as port:
        table = {"urls": [f"mqtts://localhost:{port}"], "ca_file": str(folder / "ca.crt"), "alpn": "mqtt"}
        site = Site.create(folder / "site", table, own_broker=True)
        await asyncio.to_thread(assert_javascript_offloads, js, processes, site, *site.enroll("device", ["pi"]))


def test_a_home_made_authority_works_and_still_proves_the_broker(processes, folder):
    def handshake(host, port, ca):
        settings = BrokerSettings(urls=[f"mqtts://{host}:{port}"], ca_file=folder / ca)
        return reach(settings.addresses[0], settings)[-1]

    port = processes.mosquitto(*tls_listener(folder))
    assert handshake("localhost", port, "ca.crt").verdict == "ok"
    assert "give it one that names 127.0.0.1" in handshake("127.0.0.1", port, "ca.crt").fix
    authority(folder, "other")
    assert "not the broker" in handshake("localhost", port, "other.crt").fix

    certify(folder, "localhost", signer="fleet")  # A client's certificate has no right to sign.
    (folder / "localhost.crt").write_text((folder / "localhost.crt").read_text() + (folder / "fleet.crt").read_text())
    assert "invalid CA" in handshake("localhost", processes.mosquitto(*tls_listener(folder)), "ca.crt").detail
