"""The portal: it redeems links, serves the phone seller, carries phones' MQTT, and renews certificates."""
