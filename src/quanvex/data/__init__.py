"""From what the user has on disk to a data set with groups, splits and cached pixels. Nothing here needs PyTorch."""
