"""A page as HTML, Markdown or CSV."""
