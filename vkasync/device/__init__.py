"""Finding and driving devices. Private; knows nothing of tasks."""
