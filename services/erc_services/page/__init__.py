"""The scripts and styles of the wall and the call view, for the dashboard and the report."""
