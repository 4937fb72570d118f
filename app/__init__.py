"""An example Celery app: five jobs on real files. See README.md in this folder."""
