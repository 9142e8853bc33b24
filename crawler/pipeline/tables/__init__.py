"""Table readers and writers: text lists, CSV, TSV, JSON Lines and workbooks."""
