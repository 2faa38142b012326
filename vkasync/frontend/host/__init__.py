"""What a task sends to the host, and gets back."""
