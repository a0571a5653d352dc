"""The table reader: `sources` gives lines, `rows` splits them, and `body` and `header` locate data and labels."""
