"""Users' Python code as a model: run in processes of its own, and known by all that it reads."""
