"""What `analyze` writes to files: the HTML report and the CSV of turns."""
