"""The one driver that every role runs on, and the services that it gives a role's parts."""
