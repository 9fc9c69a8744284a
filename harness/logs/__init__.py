"""Read the logs of other agents into one shape."""
