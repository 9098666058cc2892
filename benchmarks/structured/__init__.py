"""`task.py` says what a task is, `methods.py` compares methods on one, and the rest are tasks."""
