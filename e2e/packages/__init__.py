"""The packages and the image, installed and run."""
