"""Render results for a terminal, and as CSV, Markdown, LaTeX, SVG and HTML."""
