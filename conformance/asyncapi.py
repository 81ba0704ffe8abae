"""The protocol as an AsyncAPI 3 document."""

from collections.abc import Iterator
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from hushmatch.protocol import limits
from hushmatch.protocol.messages import Call, Commit, Message
from hushmatch.protocol.offloading import messages as offloading
from hushmatch.protocol.routes import MESSAGES, ROUTES
from hushmatch.protocol.topics import BROADCAST
from hushmatch.protocol.trading import messages as trading
from hushmatch.protocol.values import Model, Role

RECORDS: tuple[type[Model], ...] = (
    offloading.OffloadRoster,
    offloading.OffloadBody,
    trading.Published,
    trading.TradeBody,
)

DESCRIPTION = (
    "Each MQTT payload is a msgpack envelope, [version, credential, nonce, payload], that is signed or sealed. "
    "One that is too large for the broker travels as fragments. The schemas here describe the messages inside it. "
    "A string with the format binary is a msgpack bin, and its lengths count bytes. "
    "docs/protocol.md is the full specification."
)


class _Schemas(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def bytes_schema(self, schema: Any) -> JsonSchemaValue:
        return super().bytes_schema(schema) | {"format": "binary"}


def schemas() -> dict[str, Any]:
    models = [(model, "validation") for model in (*MESSAGES.values(), *RECORDS)]
    _, found = models_json_schema(models, ref_template="#/components/schemas/{model}", schema_generator=_Schemas)  # type: ignore[arg-type]
    definitions: dict[str, Any] = found["$defs"]
    return definitions


def _channels(message: type[Message], sender: Role, receiver: Role) -> Iterator[tuple[str, str]]:
    """Each is a channel's name, and the recipient in its topic."""
    if message is Call or (message is Commit and sender == "manager"):
        yield f"{sender}Rounds", BROADCAST[sender]
    if message is not Call:
        yield f"{sender}To{receiver.title()}", "{recipient}"


def document() -> dict[str, Any]:
    channels: dict[str, Any] = {}
    for name, message in MESSAGES.items():
        for sender, receiver in ROUTES[message].pairs:
            for key, to in _channels(message, sender, receiver):
                parameters = ["prefix", "zone", "sender", *(["recipient"] if to.startswith("{") else [])]
                blank = {
                    "address": f"{{prefix}}/{{zone}}/{to}/{sender}/{{sender}}",
                    "parameters": {p: {"$ref": f"#/components/parameters/{p}"} for p in parameters},
                }
                channel = channels.setdefault(key, blank | {"messages": {}})
                channel["messages"][name] = {"$ref": f"#/components/messages/{name}"}
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "hushmatch", "version": str(limits.VERSION), "description": DESCRIPTION},
        "defaultContentType": "application/msgpack",
        "servers": {
            "broker": {
                "host": "{host}",
                "protocol": "secure-mqtt",
                "protocolVersion": "3.1.1",
                "variables": {"host": {"default": "localhost:8883"}},
            }
        },
        "channels": channels,
        "operations": {
            key: {
                "action": "send",
                "channel": {"$ref": f"#/channels/{key}"},
                "bindings": {"mqtt": {"qos": 0, "retain": False}},
            }
            for key in channels
        },
        "components": {
            "parameters": {
                "prefix": {"description": "The site's topic prefix, of one or more levels."},
                "zone": {"description": "The zone's name."},
                "sender": {"description": "The name in the sender's credential."},
                "recipient": {"description": "The name in the recipient's credential."},
            },
            "messages": {
                name: {
                    "name": name,
                    "summary": message.__doc__,
                    "payload": {"$ref": f"#/components/schemas/{name}"},
                    "x-signed": ROUTES[message].signed,
                }
                for name, message in MESSAGES.items()
            },
            "schemas": schemas(),
        },
    }
