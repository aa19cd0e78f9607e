"""`make bench` measures the figures that users choose by, and `ONLY="round cnn"` some of them."""
