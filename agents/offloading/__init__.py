"""The offloading market: devices, suppliers and their manager."""
