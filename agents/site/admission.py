"""Answers an application: says what its invitation offers, enrolls the applicant, or refuses."""

import os
import re
from collections.abc import Sequence

from nacl import bindings
from nacl.exceptions import CryptoError

from hushmatch.agents.config.file import NAME_RULE
from hushmatch.agents.config.roles import a_role
from hushmatch.agents.site.certifying import Certifier
from hushmatch.agents.site.enrolment import set_aside
from hushmatch.agents.site.invitations import Invitation, Invitations
from hushmatch.agents.site.key_request import KeyRequest, encode
from hushmatch.agents.site.names import RESERVED_NAMES
from hushmatch.agents.site.register import Enrolled, taken_names
from hushmatch.agents.site.site import Site
from hushmatch.broker import certificates
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import digest
from hushmatch.protocol.joining import Answer, Applicant, Application, Refused
from hushmatch.protocol.values import NAME_PATTERN

MOST_CERTIFICATES = 20  # Each repeat of an application adds to the register.
REASONS = {
    "withdrawn": "this invitation has been withdrawn; ask for a new one",
    "spent": "this invitation has been used up; ask for a new one",
    "expired": "this invitation has expired; ask for a new one",
}


def answer(site: Site, application: Application) -> Answer:
    """Raises `Refused`, or a `Violation` for keys that no honest client makes."""
    applicant = application.applicant
    invitation = _invitation(site, application)
    agent = _judge(invitation, application, site.register())  # Only what changes the register takes its lock.
    if not applicant:
        return _offer(site, invitation)
    keys, enrolment, offer = _keys(applicant), site.enrolment(), _offer(site, invitation)
    if agent and agent.browser:
        return offer.model_copy(update={"credential": enrolment.credential(agent, keys)})
    with site.changing() as agents:
        if not (agent := _judge(_invitation(site, application), application, agents)):
            agent = enrolment.line(invitation.role, applicant.name, invitation.zone, keys, site.broker.shared_login())
            agents.append(agent)
            agent.invitation, agent.application = invitation.key, _fingerprint(application)
            agent.browser = not applicant.tls_key
            set_aside(site.path(agent.name))
        offer.credential = enrolment.credential(agent, keys)
        if not agent.browser:
            certifier = Certifier(site.broker)
            offer.broker |= {"certificate": certifier.for_hub(agent)} if site.broker.certifies else {}
            offer.edge_tls = certifier.edge_table(agent, invitation.settings, keeps_own_key=True)
    return offer


def _invitation(site: Site, application: Application) -> Invitation:
    for invitation in Invitations(site).all():
        if invitation.key == application.invitation.hex():
            return invitation
    raise Refused("unknown", "the site does not know this invitation; ask for a new one")


def _judge(invitation: Invitation, application: Application, agents: Sequence[Enrolled]) -> Enrolled | None:
    """The applicant's line, if this repeats an application whose answer was lost."""
    admitted = [agent for agent in agents if agent.invitation == invitation.key]
    fingerprint = _fingerprint(application)
    for agent in admitted if not invitation.withdrawn else ():
        if agent.application == fingerprint and not agent.revoked and len(agent.serials) < MOST_CERTIFICATES:
            return agent
    if (state := invitation.state(len(admitted))) != "open":
        raise Refused(state, REASONS[state])
    if application.applicant:
        _require_free(application.applicant, invitation, agents)
    return None


def _require_free(applicant: Applicant, invitation: Invitation, agents: Sequence[Enrolled]) -> None:
    if not applicant.tls_key and invitation.role != "seller":
        raise Refused("role", f"this link is for {a_role(invitation.role)}; use it with `hushmatch join LINK NAME`")
    if not re.fullmatch(NAME_PATTERN, name := applicant.name):
        raise Refused("name", f"that name cannot be used: {NAME_RULE}")
    if encode(applicant.sign_key) in {agent.sign_key for agent in agents}:
        raise Refused("name", "these keys have been enrolled before, and cannot be again")
    # Receipts and ratings go by name, so only a link that is meant for one agent can hand a revoked name on.
    if name.lower() in {*RESERVED_NAMES, *taken_names(agents, revoked_too=invitation.uses > 1)}:
        raise Refused("name", f"the name {name} is taken; choose another")


def _offer(site: Site, invitation: Invitation) -> Answer:
    """A shared login's files stay on the server, since a link may be public. Only their keys are named."""
    broker = {key: "" if key.endswith("_file") else value for key, value in site.broker.client_settings().items()}
    settings = {key: value for key, value in site.enrolment().defaults(invitation.role).items() if key != "revocations"}
    fields = {"role": invitation.role, "zone": invitation.zone, "settings": settings | invitation.settings}
    broker["max_message_bytes"] = site.config.broker.max_message_bytes
    return Answer.model_validate(fields | {"broker": broker})


def _keys(applicant: Applicant) -> KeyRequest:
    try:
        bindings.crypto_scalarmult(os.urandom(32), applicant.box_key)  # This refuses a point that no secret has.
        if not bindings.crypto_core_ed25519_is_valid_point(applicant.sign_key):
            raise ValueError
        tls_key = applicant.tls_key and certificates.as_pem(certificates.read_public_key(applicant.tls_key))
    except CryptoError, ValueError:
        raise Violation("malformed", "an applicant's key is not one") from None
    return KeyRequest(sign_key=applicant.sign_key, box_key=applicant.box_key, tls_key=tls_key)


def _fingerprint(application: Application) -> str:
    """It covers all the keys: with the signing key alone, a stranger could have a credential made for their box key."""
    return digest("applicant", application.model_dump_json(exclude={"nonce"}).encode())[:16].hex()
