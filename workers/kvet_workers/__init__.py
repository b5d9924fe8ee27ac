"""The Celery worker, its supervisor of job processes, and the harness inside them."""
