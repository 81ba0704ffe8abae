"""The dashboard: its server and its page."""
