"""The entry points of `run`, which give the job its source and its sink: files, terms and data frames."""
