"""The offloading market's messages, and the selection that its voters check."""
