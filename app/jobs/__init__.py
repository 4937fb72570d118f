"""One module for each job: its tasks, `submit`, `report`, and the `HOSTS` that show it well."""
