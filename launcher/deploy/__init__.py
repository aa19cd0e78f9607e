"""Files for the engines that place and restart nodes."""
