"""What users ask for, one file each. The command line only parses, calls these and prints."""
