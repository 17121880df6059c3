"""HTML, Markdown and CSV from results. Not public."""
