"""One reader for each format. A new one also gets a row in `files.FORMATS`, and a writer for its test."""
