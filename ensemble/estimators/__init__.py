"""Statistics as functions of arrays. They see no store and no model."""
