"""What users ask for. The command line only parses, calls these and prints."""
