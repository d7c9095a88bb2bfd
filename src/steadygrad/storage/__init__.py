"""Files that survive a crash, and pytrees in safetensors files."""
