"""Files, tables, XML and the terminal. Nothing here knows a benchmark."""
