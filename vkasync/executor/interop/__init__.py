"""Arrays that belong to other libraries."""
