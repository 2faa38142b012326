"""A Llama-family language model whose whole loop runs on the device. Start reading at `tasks.py`."""
