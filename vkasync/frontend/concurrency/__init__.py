"""What tasks coordinate through. The device's side of it is `shaders.sync`."""
