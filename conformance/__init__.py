"""The specification in machine-readable form, and the kit that checks agents and brokers against it."""
