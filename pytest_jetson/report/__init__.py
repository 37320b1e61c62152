"""Results as text, tables, HTML and other tools' formats."""
