"""One file for each page, with the forms that it posts."""
