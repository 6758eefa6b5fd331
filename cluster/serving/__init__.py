"""`shoal serve`: a FastAPI front in this process, and warm models in Ray Serve replicas behind it."""
