"""All that knows Ray: starting or joining a cluster, ensemble actors and training workers."""
