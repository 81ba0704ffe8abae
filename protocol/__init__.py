"""The wire protocol: messages, envelopes, identities and rounds. Nothing here does I/O or reads a clock."""
