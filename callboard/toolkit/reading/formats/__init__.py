"""One reader a file. Each has `read(source)`, which yields text and notes what it learns on `source`."""
