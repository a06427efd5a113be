"""What the commands print: events, summaries, tables and errors."""
