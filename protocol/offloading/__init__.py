"""The offloading market: its messages, the passes that its voters check, and both ends of an offload."""
