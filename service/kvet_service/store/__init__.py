"""All the SQL. The database is the lab's only source of truth."""
