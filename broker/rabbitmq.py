"""A RabbitMQ cluster for a site: one node for each broker address, with the same access rules as Mosquitto gets."""

import json
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from hushmatch.broker.settings import Address
from hushmatch.protocol import limits
from hushmatch.protocol.topics import Rights, Topics

DISTRIBUTION_PORT = 25672


def node_name(number: int, address: Address) -> str:
    return f"hushmatch{number}@{address.host}"


def node_files(number: int, addresses: Sequence[Address], folder: Path) -> dict[str, str]:
    """The files of node `number`, counted from 1. `folder` is where the node will find them, with its certificates."""
    address = addresses[number - 1]
    listener = f"{'127.0.0.1' if address.loopback else '0.0.0.0'}:{address.port}"
    peers = "".join(
        f"cluster_formation.classic_config.nodes.{n} = {node_name(n, a)}\n" for n, a in enumerate(addresses, 1)
    )
    config = f"""\
# Written by hushmatch. Only MQTT over TLS, with a client certificate from the site, is let in.
# Start new nodes all at once on RabbitMQ 4, where each waits for its peers, and one after another on 3.10.
listeners.tcp = none
mqtt.listeners.tcp = none
mqtt.listeners.ssl.default = {listener}
mqtt.allow_anonymous = false
mqtt.ssl_cert_login = true
mqtt.tcp_listen_options.nodelay = true
mqtt.tcp_listen_options.backlog = 4096
ssl_cert_login_from = common_name
ssl_options.cacertfile = {folder}/ca.crt
ssl_options.certfile = {folder}/broker.crt
ssl_options.keyfile = {folder}/broker.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
max_message_size = {2 * limits.MAX_MESSAGE_BYTES}
load_definitions = {folder}/definitions.json
cluster_partition_handling = pause_minority
net_ticktime = 8
cluster_formation.peer_discovery_backend = classic_config
{peers}"""
    if all(other.loopback for other in addresses):
        config += "distribution.listener.interface = 127.0.0.1\n"
    sharing_host = sum(other.host == address.host for other in addresses[: number - 1])
    environment = {
        "NODENAME": node_name(number, address),
        "USE_LONGNAME": "true" if "." in address.host else "false",
        "DIST_PORT": str(DISTRIBUTION_PORT + sharing_host),
        "CONFIG_FILE": f"{folder}/rabbitmq.conf",
        "ENABLED_PLUGINS_FILE": f"{folder}/enabled_plugins",
    }
    return {
        "rabbitmq.conf": config,
        "rabbitmq-env.conf": "".join(f"{name}={shlex.quote(value)}\n" for name, value in environment.items()),
        "enabled_plugins": "[rabbitmq_mqtt].\n",
    }


def definitions(users: Iterable[tuple[str, Topics | Rights]], revoked: Iterable[str]) -> str:
    """Importing never deletes a user, so revoked ones stay listed, with no rights."""
    queues, exchange_or_queues, nothing = "^mqtt-subscription-", r"^(amq\.topic$|mqtt-subscription-)", "^$"
    rights = [(user, queues, exchange_or_queues, topics) for user, topics in users]
    everyone = [*rights, *((user, nothing, nothing, None) for user in revoked)]
    return json.dumps(
        {
            "vhosts": [{"name": "/"}],
            "users": [{"name": user, "password_hash": "", "tags": ""} for user, *_ in everyone],
            "permissions": [
                {"user": user, "vhost": "/", "configure": configure, "write": use, "read": use}
                for user, configure, use, _ in everyone
            ],
            "topic_permissions": [
                {
                    "user": user,
                    "vhost": "/",
                    "exchange": "amq.topic",
                    "write": _pattern([topics.publications]) if topics else nothing,
                    "read": _pattern(topics.subscriptions) if topics else nothing,
                }
                for user, _, _, topics in everyone
            ],
        },
        indent=1,
    )


def _pattern(filters: Sequence[str]) -> str:
    """MQTT filters as one expression over routing keys, whose levels are joined by dots. `#` matches no level."""
    keys = (r"\.".join("[^.#]+" if level == "+" else re.escape(level) for level in f.split("/")) for f in filters)
    return f"^({'|'.join(keys)})$"
