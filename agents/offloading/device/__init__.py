"""The device gets passes, under a noised label now and then, and chooses a server and a route for each task."""
