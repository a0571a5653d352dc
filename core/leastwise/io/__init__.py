"""The files that leastwise stores."""
