"""The worker: its Celery consumer, its slots and their health, and its calls to the lab."""
