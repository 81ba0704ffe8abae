"""Users' own agents: `Agent`, its messages, handlers, timers, state and releases."""
