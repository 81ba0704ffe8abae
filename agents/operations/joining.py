"""Redeems a link on the joining machine, and writes the config there.

The config is made here, from a few named parts of the site's answer. So no site can make it name a command or a file.
"""

import contextlib
import http.client
import logging
import random
import secrets
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from hushmatch.agents.config.file import check, parse_config, read_toml
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.site.invitations import CARRIED_SETTINGS
from hushmatch.agents.site.key_request import KeyRequest, encode, new_keys
from hushmatch.agents.site.names import require_name
from hushmatch.agents.site.templates import config_text, require_valid
from hushmatch.broker.files import flush_folder, write_private
from hushmatch.protocol.joining import MAX_ANSWER_BYTES, Answer, Applicant, Application, JoinError, Link, Refused

TIMEOUT_S, STARTING_S, BUSY_PATIENCE_S = 60.0, 5.0, 1800.0
BROKER_KEYS = "urls", "prefix", "insecure", "connect_timeout_s", "max_message_bytes", "username", "alpn", "ca"
LOGIN_FILES = "password_file", "certificate_file"


class Joined(NamedTuple):
    path: Path
    answer: Answer


def join(link: Link, name: str, folder: Path, settings: Mapping[str, Any], login: Mapping[str, Any]) -> Joined:
    """`settings` and `login` are this machine's own, and go before the site's. A mistake in them spends nothing."""
    require_name(name)
    path, waiting = folder / f"{name}.toml", folder / f"{name}.joining"
    if path.exists() or Store.has_existed(path.with_suffix(".db")):
        raise ConfigError(f"{folder} already holds an agent called {name}; choose another name or --folder")
    is_repeat = waiting.exists() and read_toml(waiting).get("invitation") == link.signer.public.hex()
    if not is_repeat:  # A repeat may find the link spent, by its own first try.
        offer = _ask(link, None)
        require_valid(offer.role, _settings(offer, settings), _broker(offer, login))
        _keep_new_keys(waiting, link)
    kept = read_toml(waiting)
    public, secret = check(KeyRequest, kept["public"], waiting), kept["secret"]
    try:
        answer = _ask(link, Applicant(name=name, **dict(public)))
    except Refused:
        if not is_repeat:
            waiting.unlink()
        raise
    broker, tls_key = _broker(answer, login), {"key": secret["tls_secret"]}
    if "certificate" in answer.broker:
        broker |= {"certificate": answer.broker["certificate"], **tls_key}
    identity = {"site_key": encode(link.site_key), "credential": answer.credential or ""}
    keys = {
        "broker": broker,
        "edge_tls": answer.edge_tls and {key: answer.edge_tls.get(key, "") for key in ("ca", "certificate")} | tls_key,
        "identity": identity | {key: secret[key] for key in ("sign_seed", "box_secret")},
    }
    parse_config(text := config_text(answer.role, _settings(answer, settings), keys), path)
    write_private(path, text)
    flush_folder(folder)
    waiting.unlink()
    return Joined(path, answer)


def _keep_new_keys(path: Path, link: Link) -> None:
    public, secret = new_keys()
    kept = {"format": 1, "invitation": link.signer.public.hex(), "public": public.model_dump(), "secret": secret}
    try:
        write_private(path, tomli_w.dumps(kept))
    except OSError as error:
        raise ConfigError(f"cannot write in {path.parent.resolve()}: {error.strerror}; give another --folder") from None
    flush_folder(path.parent)


def _settings(answer: Answer, own: Mapping[str, Any]) -> dict[str, Any]:
    offered = dict(answer.settings)
    if (policy := offered.pop("policy", "default")) != own.get("policy", "default"):
        if policy == "default":
            raise JoinError("this site's policy is the default one, so leave --policy out")
        text = f"this site's policy is {policy!r}, and a policy can run code or spend more ε"
        raise JoinError(f"{text}; to agree to it, give it with --policy")
    if strays := [key for key in offered if key not in (*CARRIED_SETTINGS, "features")]:
        raise JoinError(f"this invitation sets {strays[0]!r}, which no invitation may")
    if isinstance(where := offered.get("where"), dict) and "where" in own:
        return offered | dict(own) | {"where": where | own["where"]}
    return offered | dict(own)


def _broker(answer: Answer, login: Mapping[str, Any]) -> dict[str, Any]:
    needed = [key for key in LOGIN_FILES if key in answer.broker]
    if needed and not any(key in login for key in LOGIN_FILES):
        option = f"--{needed[0].replace('_', '-')}"
        raise JoinError(f"this site's broker has a login that no link carries; get it from the operator, for {option}")
    return {key: answer.broker[key] for key in BROKER_KEYS if key in answer.broker} | dict(login)


def _ask(link: Link, applicant: Applicant | None) -> Answer:
    application = Application(invitation=link.signer.public, nonce=secrets.token_hex(16), applicant=applicant)
    return Answer.read(_post(link.portal, signed := application.signed(link)), signed, link)


def _post(portal: str, body: bytes) -> bytes:
    """The link pins the site's key, and nothing secret is sent, so the portal's certificate decides nothing."""
    unchecked = ssl.create_default_context()
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
    began = time.monotonic()
    while True:
        try:
            request = urllib.request.Request(f"{portal}/join", body, {"Content-Type": "application/octet-stream"})
            with urllib.request.urlopen(request, timeout=TIMEOUT_S, context=unchecked) as response:
                return bytes(response.read(MAX_ANSWER_BYTES))
        except urllib.error.HTTPError as error:
            with error:
                if error.code != http.HTTPStatus.TOO_MANY_REQUESTS or time.monotonic() > began + BUSY_PATIENCE_S:
                    raise JoinError(f"{portal} answers {error.code}; {_advice(error.code)}") from None
            _wait(error.headers.get("Retry-After", ""))
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            if not isinstance(cause, ConnectionRefusedError) or time.monotonic() > began + STARTING_S:
                raise JoinError(f"the portal at {portal} cannot be reached ({cause}); is it running?") from None
            time.sleep(0.2)


def _advice(status: int) -> str:
    if status >= 500 or status == http.HTTPStatus.TOO_MANY_REQUESTS:
        return "the portal or its proxy is in trouble, so run this again later"
    return "that is not a portal's address, so ask for a link made with the right --portal"


def _wait(retry_after: str) -> None:
    wait_s = 5.0
    with contextlib.suppress(ValueError):
        wait_s = min(60, max(1, int(retry_after)))
    logging.getLogger("hushmatch").warning("the portal is busy, so this waits its turn")
    time.sleep(wait_s * random.uniform(1, 2))
