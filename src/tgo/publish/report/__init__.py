"""Pages that work offline: Jinja2 templates, with their data and scripts inside."""
