"""Studies, recipes and scripts to start from. `shoal examples` copies them into a folder."""
